//! Chromium, for the tests of the pages. With `SQLVOUCH_TEST_SCREENSHOTS` set to a directory, each page is saved there.

use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Daemon, free_port};
use crate::support::{HTTP, send, text};

/// What makes the page scroll sideways, what is in small print, and long text in a narrow cell.
const UNREADABLE: &str = "[
    ...[document.documentElement].filter(page => page.scrollWidth > page.clientWidth),
    ...[...document.querySelectorAll('main *')].filter(it => parseFloat(getComputedStyle(it).fontSize) < 12 || it.matches('svg text')),
    ...[...document.querySelectorAll('td')].filter(cell => cell.innerText.length > 30 && cell.offsetWidth < 110),
].map(it => it.tagName + ' ' + it.textContent.slice(0, 60))";

pub struct Browser {
    session: String,
    _driver: Daemon,
}

impl Browser {
    pub fn at(page: &str) -> Self {
        let port = free_port();
        let url = format!("http://127.0.0.1:{port}");
        let driver = Daemon::start(
            Command::new("chromedriver").arg(format!("--port={port}")),
            &format!("{url}/status"),
            |status| status == 200,
        );
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--window-size=1100,1500",
        ];
        arguments.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        arguments.extend(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        );
        let mut browser = Self {
            session: format!("{url}/session"),
            _driver: driver,
        };
        let opened = browser
            .post("", json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": arguments } } } }));
        browser.session += &format!("/{}", text(&opened["sessionId"]));
        browser.post("/url", json!({ "url": page }));
        browser
    }

    pub fn post(&self, path: &str, body: Value) -> Value {
        let (status, answer) = send(HTTP.post(format!("{}{path}", self.session)).json(&body));
        assert_eq!(status, 200, "{answer}");
        serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    pub fn act(&self, selector: &str, action: &str, keys: &str) {
        let element = self.post(
            "/element",
            json!({ "using": "css selector", "value": selector }),
        );
        self.post(
            &format!(
                "/element/{}/{action}",
                text(element.as_object().unwrap().values().next().unwrap())
            ),
            json!({ "text": keys }),
        );
    }

    pub fn words(&self) -> String {
        text(&self.evaluate("document.body.innerText")).to_owned()
    }

    fn emulate(&self, command: &str, parameters: Value) {
        self.post(
            "/goog/cdp/execute",
            json!({ "cmd": format!("Emulation.{command}"), "params": parameters }),
        );
    }

    /// Checks that the page loads nothing, and can be read on a desktop and on the narrowest phone. Returns its words.
    pub fn look(&self, name: &str) -> String {
        assert_eq!(
            self.evaluate("performance.getEntriesByType('resource').length"),
            0
        );
        for (width, scheme) in [
            (320, "light"),
            (320, "dark"),
            (1100, "dark"),
            (1100, "light"),
        ] {
            self.emulate(
                "setDeviceMetricsOverride",
                json!({ "width": width, "height": 1500, "deviceScaleFactor": 1, "mobile": false }),
            );
            self.emulate(
                "setEmulatedMedia",
                json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
            );
            if let Ok(directory) = std::env::var("SQLVOUCH_TEST_SCREENSHOTS") {
                let picture: Value =
                    serde_json::from_str(&send(HTTP.get(format!("{}/screenshot", self.session))).1)
                        .unwrap();
                let bytes = STANDARD.decode(text(&picture["value"])).unwrap();
                std::fs::write(format!("{directory}/{name}-{width}-{scheme}.png"), bytes).unwrap();
            }
            assert_eq!(self.evaluate(UNREADABLE), json!([]), "{name} at {width}");
        }
        self.words()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        send(HTTP.delete(&self.session));
    }
}
