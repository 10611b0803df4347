//! The tokens, with one variant for each word that the analysis looks for.

/// A word in lower case as one number, which is quick to `match` on. Zero if it does not fit.
#[inline]
const fn packed(word: &[u8]) -> u128 {
    let mut number = 0;
    let mut index = 0;
    while index < word.len() && word.len() <= size_of::<u128>() {
        // This bit lowers a letter, and turns no other byte of a word into one.
        number = number << 8 | (word[index] | 0x20) as u128;
        index += 1;
    }
    number
}

macro_rules! tokens {
    ($($keyword:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(in crate::sql) enum Token {
            EndOfText,
            Semicolon,
            OpenParen,
            CloseParen,
            Comma,
            Dot,
            Equals,
            /// `:=`
            Assign,
            /// `::`
            Cast,
            /// One byte of any other punctuation.
            Symbol,
            Number,
            /// A variable or a parameter.
            Variable,
            /// A string or a quoted name. Which it is can depend on the server's mode.
            Quoted,
            /// A dot and the word right after it, which is never a keyword.
            Member,
            /// A word that is none of the keywords below.
            Name,
            $($keyword),*
        }

        impl Token {
            /// The keyword that `word` spells in any case, or else [`Token::Name`].
            #[inline]
            #[expect(non_upper_case_globals, reason = "each constant is named after its variant")]
            pub(super) fn of_word(word: &[u8]) -> Self {
                $(const $keyword: u128 = packed(stringify!($keyword).as_bytes());)*
                match packed(word) {
                    $($keyword => Self::$keyword,)*
                    _ => Self::Name,
                }
            }
        }
    };
}

tokens! {
    Abort Add Aggregate All Alter Analyse Analyze As Atomic Attach Backup Begin Break Bulk By Cache
    Call Cascade Case Catch Chain Change Check Checkpoint Checksum Close Column Comment Commit
    Concurrently Constraint Constraints Continue Conversation Copy Create Database Dbcc Deallocate
    Declare Default Definer Delete Deny Desc Describe Detach Dialog Discard Distributed Do Drop Else
    End Event Except Exec Execute Exists Explain Fail Fetch Flush For From Function Goto Grant Group
    Handler Holdlock If In Insert Install Intersect Into Join Key Kill Listen Load Local Lock Loop
    Materialized Merge Next No Nocount Not Notify Off On Open Optimize Or Order Ordinality Password
    Pragma Prepare Prepared Print Proc Procedure Program Raiserror Readtext Reconfigure Recursive
    References Refresh Release Rename Repair Repeat Replace Reset Restore Return Returning Revert
    Revoke Role Rollback Row Rows Save Savepoint Schema Select Session Set Setuser Share Show
    Shutdown Start Statement Statistics Stop Subscription System Table Tables Tablesample Tablespace
    Tablock Tablockx Temp Temporary Then Throw To Top Tran Transaction Trigger Truncate Try
    Uninstall Union Unlisten Unlock Update Updatetext Updlock Use User Using Value Values View
    Waitfor Where While With Work Writetext Xa Xlock
}

impl Token {
    /// Whether this is a keyword or an unquoted, unqualified name.
    pub fn is_word(self) -> bool {
        self as u8 >= Self::Name as u8
    }

    pub fn is_keyword(self) -> bool {
        self as u8 > Self::Name as u8
    }

    /// Whether a statement that starts with this is a query or a change to rows.
    pub fn starts_query(self) -> bool {
        use Token::*;
        matches!(self, Select | With | Values | Table | Insert | Update | Delete | Merge | Replace)
    }
}
