//! Macros for values that are stored as the text that a user writes.

/// Stores a type as the text that `FromStr` reads and `Display` writes.
macro_rules! as_text {
    ($type:ty) => {
        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> Self {
                value.to_string()
            }
        }
    };
}

/// Declares an enum whose values are written by name. `$what` is what a message calls one of them.
macro_rules! choice {
    ($(#[$meta:meta])* $type:ident, $what:literal {
        $($(#[$value_meta:meta])* $value:ident = $name:literal,)*
    }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        $(#[$meta])*
        #[serde(try_from = "String", into = "String")]
        pub enum $type {
            $($(#[$value_meta])* $value,)*
        }

        impl $type {
            /// Its name.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($name => Ok(Self::$value),)*
                    _ => Err(format!("`{text}` is not {}: use {}", $what, [$($name),*].join(", "))),
                }
            }
        }

        $crate::text::as_text!($type);
    };
}
pub(crate) use {as_text, choice};
