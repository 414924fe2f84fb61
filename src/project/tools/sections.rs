//! Files that hold both directions, each under a line that starts it.

use std::ops::Range;

use crate::error::{Result, require};
use crate::project::migration::keep_lines;
use crate::sql::lines;

pub struct Sections {
    pub starts_up: fn(&str) -> bool,
    pub starts_down: fn(&str) -> bool,
    /// For a line that holds for both, wherever it stands.
    pub is_shared: fn(&str) -> bool,
}

impl Sections {
    pub fn divide(&self, text: &str, tool: &str) -> Result<(String, Option<String>)> {
        require!(
            lines::of(text).any(self.starts_up),
            "it has no up section, so {tool} would not run it"
        );
        let section = |wants_down: bool| {
            let mut is_down = false;
            keep_lines(text, |_, line| {
                is_down = (self.starts_down)(line) || is_down && !(self.starts_up)(line);
                (is_down == wants_down || (self.is_shared)(line)).then_some(line)
            })
        };
        let has_down = lines::of(text).any(self.starts_down);
        Ok((section(false), has_down.then(|| section(true))))
    }

    pub fn has_sql_before_up(&self, text: &str) -> bool {
        let mut above = lines::of(text)
            .take_while(|line| !(self.starts_up)(line))
            .map(str::trim);
        above.any(|line| !line.is_empty() && !line.starts_with("--"))
    }

    /// From the line after the one that starts the up section to the one that starts the down, or to the end.
    pub fn up_range(&self, text: &str) -> Range<usize> {
        let (mut start, mut offset) = (None, 0);
        for (line, end) in lines::with_ends(text) {
            if start.is_some() && (self.starts_down)(line) {
                break;
            }
            offset += line.len() + end.len();
            if start.is_none() && (self.starts_up)(line) {
                start = Some(offset);
            }
        }
        start.unwrap_or(0)..offset
    }
}
