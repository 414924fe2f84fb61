//! Words that suggest which database product a piece of SQL is for.

use super::token::{self, Token};

/// Words that are typical of another product.
pub fn product_in_words(words: &[Token]) -> Option<&'static str> {
    words
        .windows(3)
        .find_map(|run| match run[2].value.as_str() {
            "innodb" if token::starts_with(run, "engine =") => Some("MySQL"),
            engine if engine.ends_with("mergetree") && token::starts_with(run, "engine =") => {
                Some("ClickHouse")
            }
            "autoincrement" if token::starts_with(run, "primary key") => Some("SQLite"),
            "auto_increment"
                if token::starts_with(run, "not null")
                    || token::starts_with(run, "primary key") =>
            {
                Some("MySQL")
            }
            "(" if run[1].is("strftime") => Some("SQLite"),
            "(" if run[1].is("varchar2") => Some("Oracle"),
            _ => None,
        })
}

pub fn reads_as_postgres(words: &[Token]) -> bool {
    let typical = [
        "bigserial",
        "bytea",
        "gen_random_uuid",
        "jsonb",
        "plpgsql",
        "serial",
        "timestamptz",
    ];
    words.iter().any(|word| word.is_one_of(&typical))
}
