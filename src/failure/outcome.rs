use std::fmt;

/// Whether a failed call changed the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Outcome {
    /// Nothing was stored. Repeating the call is safe.
    NotApplied,
    /// The work, or part of it, may be stored.
    Unknown,
}

impl Outcome {
    /// The name used in logs and HTTP responses: `not_applied` or `unknown`.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotApplied => "not_applied",
            Self::Unknown => "unknown",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotApplied => "not applied",
            Self::Unknown => "outcome unknown",
        })
    }
}
