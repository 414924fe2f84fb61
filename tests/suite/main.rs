//! Every test here drives the built binary. Those in `full` need what `.ci/install` installs.

mod app;
mod application;
mod bounds;
mod cards;
mod cases;
mod check;
mod commands;
mod confinement;
mod docs;
mod down_migrations;
mod engines;
mod files;
mod first_use;
mod fix_files;
mod footprint;
#[cfg(feature = "full-tests")]
mod full;
mod hazards;
mod history;
mod in_ci;
mod layers;
#[cfg(target_os = "linux")]
mod machine_trouble;
mod markdown;
mod migration_rules;
mod models;
mod proof;
mod query_rules;
mod questions;
mod released;
mod reported;
mod score;
mod seed;
mod snapshots;
mod stops;
mod store;
#[cfg_attr(
    not(feature = "full-tests"),
    allow(dead_code, reason = "the tests in `full` use the rest")
)]
mod support;
mod tools;
mod unread;
mod unused;
