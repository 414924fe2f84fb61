//! The only code that connects to a user's database. It reads the system catalogs in a read-only transaction.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio_postgres::types::Type;

use super::catalog::{CARD_QUERY, SETTINGS, parse_card};
use crate::card::{Card, name};

pub async fn connect(url: &str) -> Result<tokio_postgres::Client> {
    // The certificate is always verified, so the modes that ask for that need no separate handling.
    let url = url.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
    let mut config: tokio_postgres::Config = url.parse().context("the URL is not a PostgreSQL connection string")?;
    config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(Duration::from_secs(15)));
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let provider = rustls::crypto::CryptoProvider::get_default().context("TLS is not set up")?.clone();
    let tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connecting = config.connect(tokio_postgres_rustls::MakeRustlsConnect::new(tls));
    let (client, connection) = connecting.await.context("cannot connect to the database")?;
    tokio::spawn(connection);
    Ok(client)
}

async fn read_only(url: &str) -> Result<tokio_postgres::Client> {
    let client = connect(url).await?;
    let settings = SETTINGS.map(|setting| format!("SET LOCAL {setting};")).concat();
    client
        .batch_execute(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = '10s'; {settings}"
        ))
        .await?;
    Ok(client)
}

pub async fn card(url: &str, role: Option<&str>) -> Result<Card> {
    let client = read_only(url).await?;
    let row = client
        .query_typed_one(CARD_QUERY, &[(&None::<Vec<u32>>, Type::OID_ARRAY), (&role, Type::TEXT), (&true, Type::BOOL)])
        .await?;
    Ok(parse_card(row.try_get(0)?)?)
}

/// The lines of a facts file.
pub async fn facts(url: &str, today: chrono::NaiveDate) -> Result<Vec<String>> {
    let zone: String = connect(url).await?.query_typed_one("SHOW timezone", &[]).await?.try_get(0)?;
    let row = read_only(url).await?.query_typed_one(include_str!("queries/estimates.sql"), &[]).await?;
    let estimates: Vec<(String, u64)> = serde_json::from_str(row.try_get(0)?)?;
    let lines = estimates
        .iter()
        .map(|(table, rows)| format!("row_estimate {} {rows} as_of {today}", name::canonical(table, 2)));
    Ok(std::iter::once(format!("time_zone database {zone}")).chain(lines).collect())
}
