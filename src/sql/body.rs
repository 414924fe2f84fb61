//! The outline of a `DO` block or a function: the SQL statements in it, and the loops around them.

use super::lines;
use super::token::{self, Class, Token};
use super::{Statement, StatementKind, quote_literal};

#[derive(Clone, Debug, Default)]
pub struct Body {
    text: String,
    pub steps: Vec<Step>,
    pub loops: Vec<Loop>,
    /// Whether some step may not run.
    pub has_branches: bool,
    pub commits: bool,
    /// The names after `FROM` and `JOIN` in its conditions and assignments, on which the way through it depends.
    pub consults: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Step {
    offset: usize,
    /// As plain SQL, without PL/pgSQL's `INTO`. `None` for an `EXECUTE` of text that is put together when it runs.
    pub sql: Option<String>,
    /// Whether it is DDL or a write, or may be.
    pub changes_something: bool,
    /// Indexes into `loops`, outermost first.
    pub loops: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Loop {
    pub turns: Turns,
    pub commits: bool,
}

/// How often a loop goes round.
#[derive(Clone, Debug, PartialEq)]
pub enum Turns {
    /// As often as its head spells out, or once for each item of an array.
    Listed,
    ForEachRowOf(String),
    Unknown,
}

impl Body {
    pub fn of_block(statement: &Statement) -> Option<Self> {
        let names_a_language = statement.contains("language");
        let is_plpgsql = statement
            .tokens
            .iter()
            .any(|token| token.value == "plpgsql");
        if statement.kind != StatementKind::Do || names_a_language && !is_plpgsql {
            return None;
        }
        Some(Self::read(&code_of(&statement.tokens)?.value))
    }

    /// From the server's spelling of a function or a procedure.
    pub fn of_function(definition: &str) -> Self {
        match definition.split_once("\nBEGIN ATOMIC") {
            Some((_, steps)) => Self::read(steps),
            None => token::scan(definition)
                .tokens
                .last()
                .map(|code| Self::read(&code.value))
                .unwrap_or_default(),
        }
    }

    fn read(text: &str) -> Self {
        let mut tokens = token::scan(text).tokens;
        tokens.retain(|token| token.class != Class::Comment);
        let mut body = Self {
            text: text.to_owned(),
            ..Self::default()
        };
        let mut open_loops = Vec::new();
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            let length = body.read_part(rest, &mut open_loops);
            rest = rest.get(length..).unwrap_or_default();
        }
        body
    }

    /// Reads one statement or one piece of control structure, and returns how many tokens it has.
    fn read_part(&mut self, tokens: &[Token], open_loops: &mut Vec<usize>) -> usize {
        let first = &tokens[0];
        let keyword = if first.class == Class::String {
            ""
        } else {
            first.value.as_str()
        };
        self.has_branches |=
            ["if", "case", "when", "for", "foreach", "while", "exit"].contains(&keyword);
        match keyword {
            "begin" | "else" | "exception" => 1,
            "<<" => until(tokens, ">>").len() + 1,
            "#" => 3,
            "declare" => self.consulting(until(tokens, "begin")).len(),
            "if" | "elsif" | "elseif" | "when" => self.consulting(until(tokens, "then")).len() + 1,
            "case" => self.consulting(until(&tokens[1..], "when")).len() + 1,
            "for" | "foreach" | "while" | "loop" => {
                let head = self.consulting(until(tokens, "loop"));
                open_loops.push(self.loops.len());
                self.loops.push(Loop {
                    turns: self.turns(head),
                    commits: false,
                });
                head.len() + 1
            }
            _ => {
                let statement = until(tokens, ";");
                if token::starts_with(statement, "end loop") {
                    open_loops.pop();
                } else if keyword == "commit" {
                    self.commits = true;
                    for number in open_loops {
                        self.loops[*number].commits = true;
                    }
                } else if keyword != "end" && !statement.is_empty() {
                    self.add_step(statement, open_loops);
                }
                statement.len() + 1
            }
        }
    }

    fn consulting<'t>(&mut self, tokens: &'t [Token]) -> &'t [Token] {
        for (position, _) in tokens
            .iter()
            .enumerate()
            .filter(|(_, token)| token.is_one_of(&["from", "join"]))
        {
            let name = token::without_qualifier(&tokens[position + 1..]).first();
            self.consults
                .extend(name.and_then(Token::identifier).map(str::to_owned));
        }
        tokens
    }

    fn turns(&self, head: &[Token]) -> Turns {
        if token::starts_with(head, "foreach") {
            return Turns::Listed;
        }
        if !token::starts_with(head, "for") {
            return Turns::Unknown;
        }
        let source = head.get(until(head, "in").len() + 1..).unwrap_or_default();
        if StatementKind::of(source) == StatementKind::Query {
            Turns::ForEachRowOf(self.text_of(source).to_owned())
        } else if source.iter().all(|token| token.identifier().is_none()) {
            Turns::Listed
        } else {
            Turns::Unknown
        }
    }

    fn text_of(&self, tokens: &[Token]) -> &str {
        let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else {
            return "";
        };
        &self.text[first.span.start..last.span.end]
    }

    fn add_step(&mut self, tokens: &[Token], loops: &[usize]) {
        let sql = match tokens {
            [execute, text] if execute.is("execute") && text.class == Class::String => {
                Some(text.value.clone())
            }
            [execute, ..] if execute.is("execute") => None,
            [perform, rest @ ..] if perform.is("perform") => {
                Some(format!("SELECT {}", self.text_of(rest)))
            }
            [_, _, rest @ ..] if token::starts_with(tokens, "return query") => {
                Some(self.text_of(rest).to_owned())
            }
            _ => {
                let written = until(tokens, "returning");
                let has_variables = tokens[written.len()..].iter().any(|token| token.is("into"));
                Some(
                    self.text_of(if has_variables { written } else { tokens })
                        .to_owned(),
                )
            }
        };
        let changes_something = sql.as_deref().is_none_or(changes_something);
        if !changes_something {
            self.consulting(tokens);
        }
        self.steps.push(Step {
            offset: tokens[0].span.start,
            sql,
            changes_something,
            loops: loops.to_vec(),
        });
    }

    /// The same block, which raises the notice `PREFIX N` before step `N` if that step changes something.
    pub fn announcing_steps(&self, prefix: &str) -> String {
        let mut text = self.text.clone();
        for (number, step) in self
            .steps
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, step)| step.changes_something)
        {
            text.insert_str(step.offset, &format!("RAISE NOTICE '{prefix}{number}'; "));
        }
        format!("DO {}", quote_literal(&text))
    }

    /// A step's line in the file of the `DO` block that this is the body of, and the text of that line.
    pub fn line_of(&self, step: &Step, block: &Statement) -> (usize, &str) {
        let start = code_of(&block.tokens).map_or(0, |code| code.span.start);
        let (before, from_step) = self.text.split_at(step.offset);
        (
            block.line_at(start) + lines::count_ends(before),
            from_step
                .split(['\n', '\r', ';'])
                .next()
                .unwrap_or_default(),
        )
    }
}

fn code_of(tokens: &[Token]) -> Option<&Token> {
    tokens
        .iter()
        .filter(|token| token.class == Class::String)
        .max_by_key(|token| token.value.len())
}

fn changes_something(sql: &str) -> bool {
    use StatementKind::{Alter, Call, Cluster, Create, Drop, Privileges, Query, Reindex, Truncate};
    let tokens = token::scan(sql).tokens;
    let kind = StatementKind::of(&tokens);
    let has_writing_cte = kind == Query
        && tokens.windows(2).any(|pair| {
            pair[0].is_one_of(&["(", ")"]) && pair[1].is_one_of(&["insert", "update", "delete"])
        });
    let is_ddl = matches!(
        kind,
        Create | Alter | Drop | Truncate | Privileges | Reindex | Cluster
    );
    kind.is_plain_write()
        || has_writing_cte
        || is_ddl
        || kind == Call
        || tokens
            .first()
            .is_some_and(|first| first.is_one_of(&["refresh", "lock"]))
}

/// The tokens before the first `end` that is outside parentheses and `CASE` expressions.
fn until<'t>(tokens: &'t [Token], end: &str) -> &'t [Token] {
    let mut depth = 0;
    for (position, token) in tokens.iter().enumerate() {
        if depth <= 0 && token.is(end) {
            return &tokens[..position];
        }
        depth +=
            i32::from(token.is_one_of(&["(", "case"])) - i32::from(token.is_one_of(&[")", "end"]));
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::split::first;

    fn block(code: &str) -> Body {
        Body::of_block(&first(&format!("DO $$ {code} $$"))).unwrap()
    }

    #[test]
    fn steps_are_found_under_every_kind_of_control() {
        let body = block(
            "<<outer>> DECLARE n int := (SELECT 1 FROM sizes); BEGIN
               IF (CASE WHEN n > 1 THEN true END) THEN DELETE FROM a; ELSIF n = 0 THEN NULL; ELSE EXECUTE 'DROP TABLE b'; END IF;
               CASE n WHEN 1 THEN UPDATE c SET x = CASE WHEN y THEN 1 END RETURNING x INTO n; END CASE;
               EXECUTE format('DROP TABLE %I', n);
             EXCEPTION WHEN others THEN INSERT INTO d VALUES (1); END",
        );
        let changing = body.steps.iter().filter(|step| step.changes_something);
        assert_eq!(
            changing
                .map(|step| step.sql.as_deref().unwrap_or("?"))
                .collect::<Vec<_>>(),
            [
                "DELETE FROM a",
                "DROP TABLE b",
                "UPDATE c SET x = CASE WHEN y THEN 1 END",
                "?",
                "INSERT INTO d VALUES (1)"
            ]
        );
        assert_eq!(body.consults, ["sizes"]);
    }

    #[test]
    fn a_loop_knows_its_turns_and_whether_it_commits() {
        let body = block(
            "BEGIN FOR r IN SELECT id FROM t LOOP FOR i IN 1..3 LOOP DELETE FROM a; END LOOP; COMMIT; END LOOP;
             WHILE true LOOP DELETE FROM b; END LOOP; END",
        );
        let loops: Vec<_> = body
            .loops
            .iter()
            .map(|one| (one.turns.clone(), one.commits))
            .collect();
        let over_rows = Turns::ForEachRowOf("SELECT id FROM t".into());
        assert_eq!(
            loops,
            [
                (over_rows, true),
                (Turns::Listed, false),
                (Turns::Unknown, false)
            ]
        );
        assert_eq!(
            body.steps
                .iter()
                .map(|step| step.loops.clone())
                .collect::<Vec<_>>(),
            [vec![0, 1], vec![2]]
        );
    }

    #[test]
    fn a_block_that_is_cut_off_is_read_as_far_as_it_goes() {
        for code in [
            "",
            "FOR",
            "BEGIN IF",
            "CASE",
            "<<",
            "DECLARE",
            "BEGIN ; ; END LOOP; RETURN QUERY",
            "FOR r IN LOOP",
        ] {
            assert!(
                block(code).steps.iter().all(|step| !step.changes_something),
                "{code}"
            );
        }
    }
}
