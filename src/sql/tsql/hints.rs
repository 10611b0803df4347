//! Rules out transaction control in T-SQL without lexing it.
//!
//! A statement needs no semicolon before it, so its first token says nothing about the rest. Lexing
//! all of a short query would double what `RetryLayer` costs on a first-try success.

/// Rare pieces of `BEGIN`, `COMMIT`, `ROLLBACK`, `IMPLICIT_TRANSACTIONS` and `ANSI_DEFAULTS`.
const HINTS: [&[u8; 3]; 5] = [b"beg", b"mmi", b"llb", b"ici", b"si_"];
/// How many positions are tested at once: one vector register's worth.
const LANES: usize = 16;
const BLOCK: usize = LANES + 2;

/// A "yes" only means that the lexer must decide.
pub(in crate::sql) fn may_control_transactions(text: &[u8]) -> bool {
    let Some(last) = text.last_chunk() else {
        let mut padded = [0; BLOCK];
        padded[..text.len()].copy_from_slice(text);
        return block_has_hint(&padded);
    };
    let mut rest = text;
    while let Some(block) = rest.first_chunk() {
        if block_has_hint(block) {
            return true;
        }
        rest = &rest[LANES..];
    }
    block_has_hint(last)
}

/// Written without branches so that it compiles to vector instructions.
#[inline(always)]
fn block_has_hint(block: &[u8; BLOCK]) -> bool {
    let mut found = [0_u8; LANES];
    for (lane, found) in found.iter_mut().enumerate() {
        let same =
            |hint: &[u8; 3], offset: usize| block[lane + offset] | 0x20 == hint[offset] | 0x20;
        for hint in HINTS {
            *found |= u8::from(same(hint, 0) & same(hint, 1) & same(hint, 2));
        }
    }
    found != [0; LANES]
}
