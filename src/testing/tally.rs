//! Counts what reached the server, in bounded memory.

use std::collections::HashMap;

use super::statement::Control;
use super::trigger::{Event, Pattern};

const TEXT_BYTES_LIMIT: usize = 16 << 20;
/// Charged for each text on top of its length, so that tiny texts are bounded too.
const BYTES_PER_ENTRY: usize = 64;

#[derive(Default)]
pub(super) struct Tally {
    pub round_trips: u64,
    connects: u64,
    statements: u64,
    controls: HashMap<Control, u64>,
    texts: HashMap<String, u64>,
    text_bytes: usize,
}

impl Tally {
    pub fn record(&mut self, event: Event<'_>) {
        let Event::Run(sql) = event else {
            self.connects += 1;
            return;
        };
        self.statements += 1;
        for control in &sql.controls {
            *self.controls.entry(*control).or_default() += 1;
        }
        if let Some(count) = self.texts.get_mut(&sql.lowercase) {
            *count += 1;
        } else if self.has_every_text() {
            self.text_bytes += sql.lowercase.len() + BYTES_PER_ENTRY;
            if self.has_every_text() {
                self.texts.insert(sql.lowercase.clone(), 1);
            }
        }
    }

    /// `None` if the answer depends on texts that were not kept.
    pub fn count(&self, pattern: &Pattern) -> Option<u64> {
        match pattern {
            Pattern::Connect => Some(self.connects),
            Pattern::Statement => Some(self.statements),
            Pattern::Control(control) => Some(self.controls.get(control).copied().unwrap_or(0)),
            Pattern::Contains(part) => self.has_every_text().then(|| {
                let matching = self.texts.iter().filter(|(text, _)| text.contains(part));
                matching.map(|(_, count)| count).sum()
            }),
        }
    }

    fn has_every_text(&self) -> bool {
        self.text_bytes <= TEXT_BYTES_LIMIT
    }
}
