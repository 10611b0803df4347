use std::fmt;

macro_rules! values {
    ($($(#[$doc:meta])* $variant:ident($held:ty) from $($from:ty),+;)+) => {
        /// A parameter of a [`Statement`](crate::Statement). `None` is a NULL of that type.
        ///
        /// Send any other type, such as a decimal, a UUID or a time, as text. On PostgreSQL, cast
        /// it in the SQL: `$1::numeric`.
        #[derive(Clone, PartialEq)]
        #[non_exhaustive]
        pub enum Value {
            $($(#[$doc])* $variant(Option<$held>)),+
        }

        $($(
            impl From<$from> for Value {
                fn from(value: $from) -> Self {
                    Some(value).into()
                }
            }

            impl From<Option<$from>> for Value {
                fn from(value: Option<$from>) -> Self {
                    Self::$variant(value.map(Into::into))
                }
            }
        )+)+

        impl Value {
            pub(crate) fn type_name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($variant)),+
                }
            }
        }
    };
}

values! {
    /// A boolean.
    Bool(bool) from bool;
    /// A 32-bit integer.
    Int(i32) from i16, i32;
    /// A 64-bit integer.
    BigInt(i64) from u32, i64;
    /// A floating-point number.
    Double(f64) from f32, f64;
    /// Text.
    Text(String) from &str, &String, String;
    /// Bytes.
    Bytes(Vec<u8>) from &[u8], Vec<u8>;
}

/// Shows only the type.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.type_name())
    }
}
