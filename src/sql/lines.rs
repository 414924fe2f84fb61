//! The lines of a text whose line ends are kept as they were saved. PostgreSQL ends a line at LF, at CR LF and at a lone CR.

use std::borrow::Cow;

/// Each line, and the characters that end it. The last line may have none.
pub fn with_ends(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = text;
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let (line, from_end) = rest.split_at(rest.find(['\n', '\r']).unwrap_or(rest.len()));
        let length = if from_end.starts_with("\r\n") {
            2
        } else {
            from_end.len().min(1)
        };
        let end;
        (end, rest) = from_end.split_at(length);
        Some((line, end))
    })
}

pub fn of(text: &str) -> impl Iterator<Item = &str> {
    with_ends(text).map(|(line, _)| line)
}

/// The line end that new lines in this text should have: that of its first line, unless that is a stray CR.
pub fn usual_end(text: &str) -> &'static str {
    match text.find('\n') {
        Some(offset) if text[..offset].ends_with('\r') => "\r\n",
        None if text.ends_with('\r') || text.contains(";\r") => "\r",
        _ => "\n",
    }
}

pub fn count_ends(text: &str) -> usize {
    with_ends(text).filter(|(_, end)| !end.is_empty()).count()
}

/// The offset at which the line after this offset's starts.
pub fn start_of_next(text: &str, offset: usize) -> usize {
    offset
        + with_ends(&text[offset..])
            .next()
            .map_or(0, |(line, end)| line.len() + end.len())
}

/// For showing or comparing a text. It is never what is sent, since a line end may stand inside a literal.
pub fn with_line_feeds(text: &str) -> Cow<'_, str> {
    if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_line_end_counts_once_and_is_kept() {
        let text = "a\r\nb\rc\n\nd";
        assert_eq!(
            Vec::from_iter(with_ends(text)),
            [
                ("a", "\r\n"),
                ("b", "\r"),
                ("c", "\n"),
                ("", "\n"),
                ("d", "")
            ]
        );
        assert_eq!(
            (
                count_ends(text),
                start_of_next(text, 0),
                start_of_next(text, 8)
            ),
            (4, 3, 9)
        );
        assert_eq!(with_line_feeds(text), "a\nb\nc\n\nd");
    }
}
