//! The pages, in Chromium. With `SQLVOUCH_TEST_SCREENSHOTS` set to a directory, each is also saved there.

use std::collections::HashMap;
use std::io::BufRead;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use axum::extract::Path;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Daemon, free_port};
use crate::support::app::App;
use crate::support::github::{GitHub, KEYS, SECRET};
use crate::support::{HTTP, Repo, assert_has, send, serve, text, wait_for};

struct Browser {
    session: String,
    _driver: Daemon,
}

impl Browser {
    fn at(page: &str) -> Self {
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
        arguments.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut browser = Self { session: format!("{url}/session"), _driver: driver };
        let opened = browser
            .post("", json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": arguments } } } }));
        browser.session += &format!("/{}", text(&opened["sessionId"]));
        browser.post("/url", json!({ "url": page }));
        browser
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let (status, answer) = send(HTTP.post(format!("{}{path}", self.session)).json(&body));
        assert_eq!(status, 200, "{answer}");
        serde_json::from_str::<Value>(&answer).unwrap()["value"].take()
    }

    fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    fn act(&self, selector: &str, action: &str, keys: &str) {
        let element = self.post("/element", json!({ "using": "css selector", "value": selector }));
        self.post(
            &format!("/element/{}/{action}", text(element.as_object().unwrap().values().next().unwrap())),
            json!({ "text": keys }),
        );
    }

    fn words(&self, name: &str) -> String {
        if let Ok(directory) = std::env::var("SQLVOUCH_TEST_SCREENSHOTS") {
            let picture: Value =
                serde_json::from_str(&send(HTTP.get(format!("{}/screenshot", self.session))).1).unwrap();
            std::fs::write(format!("{directory}/{name}.png"), STANDARD.decode(text(&picture["value"])).unwrap())
                .unwrap();
        }
        assert_eq!(self.evaluate("performance.getEntriesByType('resource').length"), 0);
        text(&self.evaluate("document.body.innerText")).to_owned()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        send(HTTP.delete(&self.session));
    }
}

#[test]
fn a_reviews_page_shows_its_locks_and_ledger_and_offers_its_json() {
    let app = App::start(&[("SQLVOUCH_PUBLIC_URL", "http://127.0.0.1")]);
    let sql =
        "ALTER TABLE orders ADD a int;\nSELECT count(*) FROM customers;\nSELECT '<img src=x onerror=alert(1)>'::int;";
    let pull = app.shop(&[]).open(&[("migrations/0002_change.sql", sql)]);
    app.settle();
    let browser = Browser::at(&text(&pull.check()["details_url"]).replace("http://127.0.0.1", &app.url));
    assert_has(&browser.words("review"), &["Do not merge yet", "<img src=x", "lock_mode", "Run records", "22P02"]);
    let cells = browser.evaluate(
        "[...document.querySelectorAll('.timeline .blocks')].map(cell => cell.className + ': ' + cell.innerText)",
    );
    assert_eq!(cells, json!(["lock blocks taken: ACCESS EXCLUSIVE", "lock blocks kept: ACCESS EXCLUSIVE"]));
    assert_eq!(browser.evaluate("[document.images.length, JSON.parse(atob(document.querySelector('[download]').href.split(',')[1])).verdict]"), json!([0, "fail"]));
}

#[test]
fn a_scores_page_has_its_charts() {
    let repo = crate::score::with_set(crate::score::NOTES);
    repo.write("score.html", repo.run(&[&crate::score::SCORE[..], &["--format", "html"]].concat()).out);
    let browser = Browser::at(&format!("file://{}", repo.path("score.html").display()));
    assert_has(&browser.words("score"), &["run_the_judge", "baseline", "False allows"]);
    assert_eq!(
        browser.evaluate("[...document.querySelectorAll('svg')].filter(chart => chart.getBBox().width > 100).length"),
        2
    );
}

#[test]
fn setup_registers_the_app_and_writes_private_credentials() {
    let github = GitHub::start();
    let (sender, manifests) = std::sync::mpsc::channel();
    let register = async move |Path(owner): Path<String>,
                               query: axum::extract::Query<HashMap<String, String>>,
                               form: String| {
        let manifest: Value =
            serde_json::from_str(&serde_urlencoded::from_str::<HashMap<String, String>>(&form).unwrap()["manifest"])
                .unwrap();
        let back = format!("{}?code=the-code&state={}", text(&manifest["redirect_url"]), query["state"]);
        sender.send((owner, manifest)).unwrap();
        axum::response::Redirect::to(&back)
    };
    let api = github.url.clone();
    let convert = async move |Path(rest): Path<String>| {
        HTTP.post(format!("{api}/{rest}")).send().await.unwrap().text().await.unwrap()
    };
    let site = serve(
        axum::Router::new()
            .route("/organizations/{owner}/settings/apps/new", axum::routing::post(register))
            .route("/api/v3/{*rest}", axum::routing::post(convert)),
    );

    let home = Repo::empty().env("SQLVOUCH_GITHUB_URL", format!("{site}/api/v3"));
    let mut setup = Daemon(home.command(&["setup", "--listen", "127.0.0.1:0"]).stdout(Stdio::piped()).spawn().unwrap());
    let mut said = std::io::BufReader::new(setup.0.stdout.take().unwrap()).lines();
    let page = said.next().unwrap().unwrap().split(' ').nth(1).unwrap().to_owned();
    assert_eq!(send(HTTP.get(format!("{page}callback?code=the-code&state=forged"))).0, 400);

    let browser = Browser::at(&page);
    browser.act("#address", "value", "https://sql.example.com/");
    browser.act("#organisation", "value", "acme");
    assert_has(&browser.words("setup"), &["Register"]);
    browser.act("button", "click", "");
    wait_for("the last page", || browser.words("setup-done").contains("The App is registered").then_some(()));
    let (owner, manifest) = manifests.recv().unwrap();
    assert_eq!(
        [owner.as_str(), text(&manifest["hook_attributes"]["url"]), text(&manifest["default_permissions"]["checks"])],
        ["acme", "https://sql.example.com/webhook", "write"]
    );
    for (file, secret) in [("sqlvouch.env", SECRET), ("sqlvouch.pem", &KEYS.0)] {
        assert_has(&std::fs::read_to_string(home.path(file)).unwrap(), &[secret]);
        assert_eq!(home.path(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    drop(browser);
    assert!(setup.0.wait().unwrap().success());
}
