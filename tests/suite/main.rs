//! Every test here drives the built binary. Those in `full` need what `.ci/install` installs.

mod app;
mod cards;
mod cases;
mod check;
mod commands;
mod confinement;
mod data;
mod docs;
mod files;
mod first_use;
mod fixes;
#[cfg(feature = "full-tests")]
mod full;
mod hazards;
mod histories;
mod history;
mod layers;
mod machine_trouble;
mod markdown;
mod migration_rules;
mod models;
mod query_rules;
mod released;
mod reported;
mod score;
mod seed;
mod sizes;
mod snapshots;
mod stalls;
mod stops;
mod store;
mod support;
mod tools;
mod true_checks;
mod unread;
mod unused;
