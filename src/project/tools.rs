//! One small description for each migration tool.

use regex::regex;

use crate::change::Sending;
use crate::ledger::code;

#[derive(Debug)]
pub struct Tool {
    pub name: &'static str,
    pub layout: Layout,
    /// Whether `10_a` comes before `2_b`.
    pub sorts_as_text: bool,
    pub sending: Sending,
    pub opt_out: OptOut,
    pub sections: Option<Sections>,
    /// Whether it refuses to run after an applied file has changed.
    pub has_checksums: bool,
    /// Whether all pending files share one transaction.
    pub joins_files: bool,
    /// Whether its versions agree on how a file is sent.
    pub is_certain: bool,
    pub search_path: &'static [&'static str],
    /// What is there before the first migration. Real migrations refer to it.
    pub provides: &'static str,
}

#[derive(Debug, PartialEq)]
pub enum Layout {
    /// `NUMBER_name.sql`, with `.up.sql` and `.down.sql`.
    Numbered,
    /// A directory for each migration, with this file in it.
    Directories(&'static str),
    Flyway,
    DrizzleJournal,
    SqitchPlan,
    LiquibaseChangelog,
}

/// The lines that divide a file which holds both directions.
#[derive(Clone, Copy, Debug)]
pub struct Sections {
    pub starts_up: fn(&str) -> bool,
    pub starts_down: fn(&str) -> bool,
}

/// How a file gets out of the tool's transaction.
#[derive(Debug)]
pub enum OptOut {
    Never,
    /// Whether a file's text has the marker, and the line that we would write.
    Marker(fn(&str) -> bool, &'static str),
    /// `metadata.toml` beside it says so.
    Metadata,
    /// `FILE.conf` says so, or the file holds only statements that cannot be in one.
    Flyway,
    /// Statements that cannot be in one run between the others.
    ByItself,
}

impl Tool {
    /// What to do with a statement that cannot run in a transaction.
    pub fn way_out_of_transaction(&self) -> String {
        match self.opt_out {
            OptOut::Marker(_, line) => format!("Give it a migration of its own, marked {}.", code(line.trim())),
            OptOut::Metadata => {
                "Give it a migration of its own, with `run_in_transaction = false` in `metadata.toml`.".into()
            }
            OptOut::Never if self.sending.wraps => format!("Run it by hand: {} always opens a transaction.", self.name),
            OptOut::Never | OptOut::Flyway | OptOut::ByItself => {
                "Give it a migration of its own, with no `BEGIN`.".into()
            }
        }
    }
}

const EACH_STATEMENT: Sending = Sending { wraps: true, as_one_string: false };
const ONE_STRING: Sending = Sending { wraps: true, as_one_string: true };
const BARE_STRING: Sending = Sending { wraps: false, as_one_string: true };

const BASE: Tool = Tool {
    name: "plain",
    layout: Layout::Numbered,
    sorts_as_text: false,
    sending: EACH_STATEMENT,
    opt_out: OptOut::Never,
    sections: None,
    has_checksums: false,
    joins_files: false,
    is_certain: true,
    search_path: &["public"],
    provides: "",
};

pub const PLAIN: &Tool = &Tool {
    opt_out: OptOut::Marker(
        |text| regex!(r"(?mi)^\s*--\s*sqlvouch:\s*no-transaction").is_match(text),
        "-- sqlvouch: no-transaction",
    ),
    ..BASE
};

pub const SQLX: &Tool = &Tool {
    name: "sqlx",
    sending: ONE_STRING,
    opt_out: OptOut::Marker(|text| regex!(r"\A-- no-transaction").is_match(text), "-- no-transaction"),
    has_checksums: true,
    provides: "CREATE TABLE _sqlx_migrations (version bigint PRIMARY KEY, description text NOT NULL, \
        installed_on timestamptz NOT NULL DEFAULT now(), success boolean NOT NULL, checksum bytea NOT NULL, execution_time bigint NOT NULL)",
    ..BASE
};

pub const GOLANG_MIGRATE: &Tool = &Tool {
    name: "golang-migrate",
    sending: BARE_STRING,
    provides: "CREATE TABLE schema_migrations (version bigint PRIMARY KEY, dirty boolean NOT NULL)",
    ..BASE
};

pub const DIESEL: &Tool = &Tool {
    name: "diesel",
    layout: Layout::Directories("up.sql"),
    sending: ONE_STRING,
    opt_out: OptOut::Metadata,
    provides: "CREATE TABLE __diesel_schema_migrations (version varchar(50) PRIMARY KEY, run_on timestamp NOT NULL DEFAULT current_timestamp)",
    ..BASE
};

pub const PRISMA: &Tool = &Tool {
    name: "prisma",
    layout: Layout::Directories("migration.sql"),
    sending: BARE_STRING,
    has_checksums: true,
    is_certain: false,
    provides: "CREATE TABLE _prisma_migrations (id varchar(36) PRIMARY KEY, checksum varchar(64) NOT NULL, finished_at timestamptz, \
        migration_name varchar(255) NOT NULL, logs text, rolled_back_at timestamptz, started_at timestamptz NOT NULL DEFAULT now(), \
        applied_steps_count integer NOT NULL DEFAULT 0)",
    ..BASE
};

pub const DRIZZLE: &Tool = &Tool {
    name: "drizzle",
    layout: Layout::DrizzleJournal,
    joins_files: true,
    provides: "CREATE SCHEMA drizzle; CREATE TABLE drizzle.__drizzle_migrations (id serial PRIMARY KEY, hash text NOT NULL, created_at bigint)",
    ..BASE
};

pub const GOOSE: &Tool = &Tool {
    name: "goose",
    opt_out: OptOut::Marker(
        |text| regex!(r"(?mi)^\s*--\s*\+goose\s+no transaction").is_match(text),
        "-- +goose NO TRANSACTION",
    ),
    sections: Some(Sections {
        starts_up: |line| regex!(r"(?i)^\s*--\s*\+goose\s+up\b").is_match(line),
        starts_down: |line| regex!(r"(?i)^\s*--\s*\+goose\s+down\b").is_match(line),
    }),
    provides: "CREATE TABLE goose_db_version (id serial PRIMARY KEY, version_id bigint NOT NULL, is_applied boolean NOT NULL, tstamp timestamp DEFAULT now())",
    ..BASE
};

pub const DBMATE: &Tool = &Tool {
    name: "dbmate",
    sorts_as_text: true,
    sending: ONE_STRING,
    opt_out: OptOut::Marker(
        |text| regex!(r"(?m)^--\s*migrate:(up|down)\s.*transaction:false").is_match(text),
        "-- migrate:up transaction:false",
    ),
    sections: Some(Sections {
        starts_up: |line| regex!(r"^--\s*migrate:up\b").is_match(line),
        starts_down: |line| regex!(r"^--\s*migrate:down\b").is_match(line),
    }),
    provides: "CREATE TABLE schema_migrations (version varchar PRIMARY KEY)",
    ..BASE
};

pub const FLYWAY: &Tool = &Tool {
    name: "flyway",
    layout: Layout::Flyway,
    opt_out: OptOut::Flyway,
    has_checksums: true,
    provides: "CREATE TABLE flyway_schema_history (installed_rank integer PRIMARY KEY, version varchar(50), description varchar(200), type varchar(20), \
        script varchar(1000), checksum integer, installed_by varchar(100), installed_on timestamp DEFAULT now(), execution_time integer, success boolean)",
    ..BASE
};

pub const SUPABASE: &Tool = &Tool {
    name: "supabase",
    sorts_as_text: true,
    opt_out: OptOut::ByItself,
    search_path: &["public", "extensions"],
    provides: include_str!("supabase.sql"),
    ..BASE
};

pub const ATLAS: &Tool = &Tool {
    name: "atlas",
    sorts_as_text: true,
    opt_out: OptOut::Marker(
        |text| regex!(r"\A\s*(--.*\n)*?--\s*atlas:txmode none *\n(--.*\n)*[ \t]*\n").is_match(text),
        "-- atlas:txmode none\n",
    ),
    has_checksums: true,
    ..BASE
};

pub const SQITCH: &Tool = &Tool {
    name: "sqitch",
    layout: Layout::SqitchPlan,
    sending: Sending { wraps: false, as_one_string: false },
    ..BASE
};

pub const LIQUIBASE: &Tool = &Tool {
    name: "liquibase",
    layout: Layout::LiquibaseChangelog,
    opt_out: OptOut::Marker(
        |text| regex!(r"(?mi)^\s*--\s*changeset\s.*runInTransaction:false").is_match(text),
        "runInTransaction:false",
    ),
    has_checksums: true,
    provides: "CREATE TABLE databasechangelog (id varchar(255), author varchar(255), filename varchar(255), dateexecuted timestamp, \
        orderexecuted integer, exectype varchar(10), md5sum varchar(35))",
    ..BASE
};

pub const ALL: [&Tool; 13] =
    [PLAIN, SQLX, GOLANG_MIGRATE, DIESEL, PRISMA, DRIZZLE, GOOSE, DBMATE, FLYWAY, SUPABASE, ATLAS, SQITCH, LIQUIBASE];
