//! PostgreSQL 18 compiled to WebAssembly. Everything that knows the `oliphaunt` crates is in this file.

use std::path::Path;

use anyhow::Result;
use oliphaunt_pgwire_server::{OliphauntServer, ServerListen};
use oliphaunt_wasix::{DatabaseStorage, Extension};
use rustix::process::Signal;

use super::{SERVER_SETTINGS, confine};

/// Those whose `extension-*` feature is on in `Cargo.toml`.
const BUNDLED: &str = "bloom btree_gin btree_gist citext cube earthdistance fuzzystrmatch hstore intarray isn lo ltree \
    pg_trgm pgcrypto tablefunc tsm_system_rows unaccent uuid-ossp";

pub fn serve(directory: &Path) -> Result<()> {
    confine::die_with_parent(Signal::KILL)?;
    confine::confine(directory, &[], &[])?;
    let _ = tempfile::env::override_temp_dir(directory);
    let _server = OliphauntServer::builder()
        .listen(ServerListen::unix(directory))
        .storage(DatabaseStorage::Directory(directory.join(super::DATA)))
        .startup_gucs(SERVER_SETTINGS)
        .extensions(
            BUNDLED.split_whitespace().filter_map(Extension::by_sql_name).chain([oliphaunt_extension_vector::VECTOR]),
        )
        .start()?;
    std::fs::write(directory.join("ready"), "")?;
    loop {
        std::thread::park();
    }
}
