//! PostgreSQL 18 compiled to WebAssembly. Everything that knows the `oliphaunt` crates is in this file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use oliphaunt_pgwire_server::{OliphauntServer, ServerListen};
use oliphaunt_seed_wasix_icu::{seed_archive, seed_manifest};
use oliphaunt_wasix::{DatabaseStorage, Extension};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Extensions, SERVER_SETTINGS, cache, confine};

/// Those whose `extension-*` feature is on in `Cargo.toml`.
const BUNDLED: &str = "bloom btree_gin btree_gist citext cube earthdistance fuzzystrmatch hstore intarray isn lo ltree \
    pg_trgm pgcrypto tablefunc tsm_system_rows unaccent uuid-ossp";

/// The template databases are dropped at the start, and this engine would leave their files behind.
const TEMPLATES: [&str; 2] = ["base/1", "base/4"];

/// It may read what is under `readable`.
pub fn serve(directory: &Path, readable: &[PathBuf], extensions: Extensions) -> Result<()> {
    let supervisor = rustix::process::getppid();
    confine::die_with_parent(Signal::KILL)?;
    confine::confine(directory, readable, &[])?;
    // Where the kernel refuses the filter, the engine is only slower.
    #[cfg(target_os = "linux")]
    let _ = ignore_fsync();
    let _ = tempfile::env::override_temp_dir(directory);
    let data = directory.join(super::DATA);
    if !data.exists() {
        unpack_seed(&data).context("cannot unpack the empty database")?;
    }
    let _server = OliphauntServer::builder()
        .listen(ServerListen::unix(directory))
        .storage(DatabaseStorage::Directory(data))
        .startup_gucs(SERVER_SETTINGS)
        // This engine clears all its shared memory as it starts.
        .startup_guc("shared_buffers", "8MB")
        .extensions(extensions_to_load(directory, extensions))
        .start()?;
    std::fs::write(directory.join("ready"), "")?;
    // Only Linux ends a process with its parent.
    while rustix::process::getppid() == supervisor {
        std::thread::sleep(Duration::from_secs(1));
    }
    std::process::exit(1)
}

fn all_extensions() -> impl Iterator<Item = Extension> {
    let bundled = BUNDLED
        .split_whitespace()
        .filter_map(Extension::by_sql_name);
    bundled.chain([oliphaunt_extension_vector::VECTOR])
}

pub fn has_extension(name: &str) -> bool {
    all_extensions().any(|extension| extension.sql_name() == name)
}

fn extensions_to_load(directory: &Path, wanted: Extensions) -> Vec<Extension> {
    let mut extensions = Vec::from_iter(all_extensions());
    if wanted == Extensions::InUse
        && let Some(names) =
            cache::read_json::<Vec<String>>(&directory.join(cache::EXTENSIONS_IN_USE))
    {
        extensions.retain(|extension| names.iter().any(|name| name == extension.sql_name()));
    }
    extensions
}

/// The engine syncs each file that it closes, whatever the setting `fsync` says. Nothing here needs to survive a power cut.
#[cfg(target_os = "linux")]
fn ignore_fsync() -> Result<()> {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    let succeed = SeccompAction::Errno(0);
    let calls = [(libc::SYS_fsync, Vec::new())].into();
    let filter = SeccompFilter::new(
        calls,
        SeccompAction::Allow,
        succeed,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// The output of `initdb`, which would take three seconds here. The builder's own `seed` takes only one from the very
/// same release, so ours is opened as a database that an earlier release stored. The engine checks its physical format.
fn unpack_seed(data: &Path) -> Result<()> {
    let cluster = data.join("pgdata");
    std::fs::create_dir_all(&cluster)?;
    for entry in tar::Archive::new(zstd::Decoder::new(seed_archive())?).entries()? {
        let mut entry = entry?;
        if !entry
            .path()?
            .parent()
            .is_some_and(|parent| TEMPLATES.iter().any(|template| parent.ends_with(template)))
        {
            entry.unpack_in(&cluster)?;
        }
    }
    let maker = &serde_json::from_str::<Value>(seed_manifest())?["runtime"];
    let descriptor = json!({
        "schema": "oliphaunt-database-root-v1",
        "pgdata": "pgdata",
        "engineFamily": maker["engineFamily"],
        "postgresMajor": maker["postgresMajor"],
        "physicalFormat": maker["physicalFormat"],
    });
    Ok(std::fs::write(
        data.join(".oliphaunt.json"),
        descriptor.to_string(),
    )?)
}
