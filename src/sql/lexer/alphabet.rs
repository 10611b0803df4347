//! What each byte can be in each dialect. A lookup is faster than a `match` on the hot path.

use super::Token;
use crate::dialect::Dialect::{self, MsSql, MySql, Postgres, Sqlite};

pub(super) struct Alphabet {
    /// The bytes that continue a word.
    pub in_word: [bool; 256],
    /// The bytes that are a whole token whatever follows them.
    pub punctuation: [Option<Token>; 256],
}

impl Alphabet {
    pub fn of(dialect: Dialect) -> &'static Self {
        match dialect {
            Postgres => &const { Self::new(Postgres) },
            MySql => &const { Self::new(MySql) },
            Sqlite => &const { Self::new(Sqlite) },
            MsSql => &const { Self::new(MsSql) },
        }
    }

    const fn new(dialect: Dialect) -> Self {
        let tsql = matches!(dialect, MsSql);
        let mut alphabet = Self { in_word: [false; 256], punctuation: [None; 256] };
        let mut index = 0;
        while index < 256 {
            alphabet.in_word[index] = match index as u8 {
                b'@' | b'#' => tsql,
                // These start the characters that T-SQL may take for whitespace.
                0xC2 | 0xE1..=0xE3 | 0xEF => !tsql,
                b'_' | b'$' | 0x80.. => true,
                byte => byte.is_ascii_alphanumeric(),
            };
            alphabet.punctuation[index] = match (index as u8, dialect) {
                (b',', _) => Some(Token::Comma),
                (b'=', _) => Some(Token::Equals),
                (b'?', _) => Some(Token::Variable),
                (
                    b'+' | b'<' | b'>' | b'!' | b'%' | b'&' | b'|' | b'^' | b'~' | b'{' | b'}'
                    | b']',
                    _,
                )
                | (b'*', Postgres | Sqlite | MsSql)
                | (b'[', Postgres | MySql)
                | (b'@' | b'#' | b'`', Postgres)
                | (b'$' | b'`' | b'\\', MsSql) => Some(Token::Symbol),
                _ => None,
            };
            index += 1;
        }
        alphabet
    }
}
