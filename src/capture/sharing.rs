//! Where clients take turns on one session, each one's prepared statements get names of their own.

use regex::regex;

use super::wire::{Malformed, Message};

pub fn with_own_names(message: Message, client: usize) -> Result<Message, Malformed> {
    let mut fields = message.fields();
    let own = |name: String| {
        if name.is_empty() {
            "\0".to_owned()
        } else {
            format!("c{client}_{name}\0")
        }
    };
    let sql = |text: String| {
        let deallocation = regex!(r#"(?i)^(\s*deallocate\s+(?:prepare\s+)?"?)(\w+"?\s*;?\s*)$"#);
        match deallocation.captures(&text) {
            Some(found) if !regex!(r"(?i)^all\b").is_match(&found[2]) => {
                format!("{}c{client}_{}\0", &found[1], &found[2])
            }
            _ => text + "\0",
        }
    };
    let start = match (message.tag, message.body.first()) {
        (b'Q', _) => sql(fields.text()?),
        (b'P', _) => own(fields.text()?) + &sql(fields.text()?),
        (b'B', _) => fields.text()? + "\0" + &own(fields.text()?),
        (b'D' | b'C', Some(b'S')) => format!("{}{}", char::from(fields.u8()?), own(fields.text()?)),
        _ => return Ok(message),
    };
    Ok(Message::new(message.tag, &[start.as_bytes(), fields.0]))
}
