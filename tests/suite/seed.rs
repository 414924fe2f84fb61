//! The embedded engine starts from a ready-made database that another of its releases wrote.

use std::collections::BTreeSet;

use crate::support::Repo;
use crate::support::engine::on_embedded;

/// By name, since the numbers that `initdb` hands out need not agree.
const LISTINGS: [&str; 11] = [
    "SELECT attrelid::regclass, attname, atttypid::regtype, attnotnull FROM pg_attribute WHERE attrelid::regclass::text !~ 'toast'",
    "SELECT castsource::regtype, casttarget::regtype, castfunc::regprocedure, castcontext, castmethod FROM pg_cast",
    "SELECT collname, collprovider, collencoding, collcollate, collctype, colllocale, collversion FROM pg_collation",
    "SELECT datname, encoding, datlocprovider, datcollate, datctype, datlocale FROM pg_database",
    "SELECT oid::regoperator, oprcode FROM pg_operator",
    "SELECT oid::regprocedure, CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) END, proacl FROM pg_proc",
    "SELECT pg_get_ruledef(oid) FROM pg_rewrite",
    "SELECT rolname, rolsuper FROM pg_authid",
    "SELECT name, setting FROM pg_settings",
    "SELECT mapcfg::regconfig, maptokentype, mapdict::regdictionary FROM pg_ts_config_map",
    "SELECT oid::regtype, typtype, typlen FROM pg_type",
];

#[test]
fn it_has_the_catalog_and_the_settings_that_this_releases_initdb_gives() {
    // In an empty data directory the engine runs `initdb`.
    let place = Repo::empty();
    let mut empty = tar::Builder::new(std::fs::File::create(place.path("empty.tar")).unwrap());
    empty.append_dir("data", place.path("")).unwrap();
    empty.finish().unwrap();

    let [seeded, initialised] = [None, Some(place.path("empty.tar"))].map(|copy| {
        on_embedded(copy.as_deref(), async |client| {
            let mut all = BTreeSet::new();
            for listing in LISTINGS {
                let rows = client
                    .query(&format!("SELECT entry::text FROM ({listing}) entry"), &[])
                    .await
                    .unwrap();
                assert!(!rows.is_empty(), "{listing}");
                all.extend(rows.iter().map(|row| row.get::<_, String>(0)));
            }
            all
        })
    });
    let only_in =
        |one: &BTreeSet<String>, other| one.difference(other).take(20).cloned().collect::<Vec<_>>();
    assert_eq!(only_in(&seeded, &initialised), [""; 0]);
    // Two more names for `C.UTF-8`. A statement that misses a collation is held, never failed.
    assert_eq!(
        only_in(&initialised, &seeded),
        ["(C.UTF8,c,6,C.UTF8,C.UTF8,,)", "(UTF8,c,6,UTF8,UTF8,,)"]
    );
}
