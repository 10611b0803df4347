//! Compares names as people type them.

/// Drops what spellings of one name differ in: case, spaces, `_` and `-`.
pub(crate) fn fold(name: &str) -> String {
    name.replace(|next: char| next.is_whitespace() || next == '_' || next == '-', "").to_lowercase()
}

/// Whether `typed` is within a slip or two of `word`, in any case.
pub(crate) fn is_near_miss(typed: &str, word: &str) -> bool {
    let allowed = if word.len() > 5 { 2 } else { 1 };
    // The length test keeps a huge token away from the quadratic one.
    typed.chars().count().abs_diff(word.len()) <= allowed
        && strsim::osa_distance(&typed.to_lowercase(), &word.to_lowercase()) <= allowed
}
