//! Files that hold both directions, each under a line that starts it.

use crate::error::{Result, require};
use crate::project::migration::keep_lines;

pub struct Sections {
    pub starts_up: fn(&str) -> bool,
    pub starts_down: fn(&str) -> bool,
    /// For a line that holds for both, wherever it stands.
    pub is_shared: fn(&str) -> bool,
}

impl Sections {
    pub fn divide(&self, text: &str, tool: &str) -> Result<(String, Option<String>)> {
        require!(text.lines().any(self.starts_up), "it has no up section, so {tool} would not run it");
        let section = |wants_down: bool| {
            let mut is_down = false;
            keep_lines(text, |_, line| {
                is_down = (self.starts_down)(line) || is_down && !(self.starts_up)(line);
                (is_down == wants_down || (self.is_shared)(line)).then_some(line)
            })
        };
        let has_down = text.lines().any(self.starts_down);
        Ok((section(false), has_down.then(|| section(true))))
    }

    pub fn has_sql_before_up(&self, text: &str) -> bool {
        let mut above = text.lines().take_while(|line| !(self.starts_up)(line)).map(str::trim);
        above.any(|line| !line.is_empty() && !line.starts_with("--"))
    }

    /// From the line that starts the down to the end, as it was written.
    pub fn down_as_written(&self, text: &str) -> String {
        text.lines().skip_while(|line| !(self.starts_down)(line)).map(|line| format!("{line}\n")).collect()
    }
}
