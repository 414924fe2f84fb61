//! Atlas has numbered files beside an `atlas.sum`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::regex;
use sha2::{Digest, Sha256};

use super::layout::by_number_as_text;
use super::write::{self, NewFile, OptOut, Resumption, Writer};
use super::{Candidate, Tool, USUAL};
use crate::error::Result;
use crate::project::files::Files;
use crate::project::migration::MigrationFile;
use crate::project::path::{file_name, join, parent};

pub const TOOL: Tool = Tool {
    name: "atlas",
    recognises,
    list: |files, directory| Ok(list(files, directory)),
    refuses_earlier_versions: true,
    seal,
    // A directive is for the whole file only among its first comments, and with a blank line after them.
    opts_out: |direction| {
        regex!(r"\A\s*(--.*\n)*?--\s*atlas:txmode none *\n(--.*\n)*[ \t]*\n")
            .is_match(direction.text)
    },
    way_out_of_transaction: "Give it a migration of its own, marked `-- atlas:txmode none`.",
    writer: Some(&Writer {
        resumption: Resumption::FromTheFailedStatement,
        opt_out: OptOut::ExactStart("-- atlas:txmode none\n\n"),
        ..write::USUAL
    }),
    ..USUAL
};

/// Atlas also writes files for other tools to apply, and those have down migrations.
fn recognises(candidate: &Candidate) -> bool {
    candidate.has("atlas.sum")
        && candidate
            .numbered
            .first()
            .is_some_and(|first| !first.contains(".down."))
}

fn list(files: &dyn Files, directory: &str) -> Vec<MigrationFile> {
    let mut migrations = by_number_as_text(files, directory);
    files.prefetch(
        &migrations
            .iter()
            .map(|file| file.path.as_str())
            .collect::<Vec<_>>(),
    );
    for file in &mut migrations {
        file.is_snapshot = files
            .sample(&file.path)
            .is_some_and(|text| regex!(r"\A(--.*\n)*--\s*atlas:checkpoint\b").is_match(&text));
    }
    migrations
}

/// Each file's hash goes on from that of the one before it, and the first line is a hash of the others.
fn seal(files: &dyn Files, directory: &str) -> Result<Option<NewFile>> {
    let (mut running, mut whole, mut lines) = (Sha256::new(), Sha256::new(), String::new());
    for path in files
        .under(directory)
        .filter(|path| parent(path) == directory && path.ends_with(".sql"))
    {
        let (name, bytes) = (file_name(path), files.bytes(path)?);
        running.update(name);
        if !bytes.starts_with(b"-- atlas:sum ignore") {
            running.update(bytes);
            let hash = STANDARD.encode(running.clone().finalize());
            whole.update(format!("{name}{hash}"));
            lines += &format!("{name} h1:{hash}\n");
        }
    }
    Ok(Some(NewFile::new(
        join(directory, "atlas.sum"),
        format!("h1:{}\n{lines}", STANDARD.encode(whole.finalize())),
    )))
}
