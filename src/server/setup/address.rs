//! Whether GitHub can deliver webhooks to an address that a person typed.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use reqwest::Url;

/// Returns it as it was typed, but for white space around it and slashes at its end.
pub fn checked(typed: &str) -> Result<&str> {
    let address = typed.trim().trim_end_matches('/');
    ensure!(
        ["https://", "http://"]
            .iter()
            .any(|scheme| address.starts_with(scheme)),
        "It must start with https://."
    );
    ensure!(
        !address.contains(char::is_whitespace),
        "It must not hold a space."
    );
    let url = Url::parse(address)
        .ok()
        .context("It is not a valid address.")?;
    ensure!(
        url.query().is_none() && url.fragment().is_none(),
        "It must not have a query or a fragment."
    );
    ensure!(
        !url.path().ends_with("/webhook"),
        "Leave out /webhook, which is added for you."
    );
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_this_machine = host.rsplit('.').next() == Some("localhost")
        || host
            .parse::<IpAddr>()
            .is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified());
    ensure!(
        !is_this_machine,
        "GitHub cannot reach a loopback address. Give the public address of the service or of a tunnel."
    );
    Ok(address)
}

#[cfg(test)]
mod tests {
    use super::checked;

    #[test]
    fn an_address_that_cannot_work_is_told_why() {
        for (typed, cause) in [
            ("htps://host", "start with"),
            ("host:8443", "start with"),
            ("https://a b", "space"),
            ("https://host?a=1", "query"),
            ("https://host:port", "not a valid"),
            ("https://localhost:3000", "loopback"),
            ("http://127.1", "loopback"),
            ("http://[::1]", "loopback"),
            ("https://host/webhook/", "Leave out"),
        ] {
            assert!(
                checked(typed).unwrap_err().to_string().contains(cause),
                "{typed}"
            );
        }
        assert_eq!(
            checked(" https://Host:8443/sql/ ").unwrap(),
            "https://Host:8443/sql"
        );
    }
}
