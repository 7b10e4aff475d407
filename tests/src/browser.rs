//! Headless Chromium, driven over the DevTools protocol on a pipe. Its calls block.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::eventually_blocking;

const FLAGS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// One tab. Chromium ends when it is dropped.
pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    calls: u64,
    session: Option<Value>,
    events: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    /// Starts it with an empty profile.
    pub fn start() -> Self {
        let profile = TempDir::new().unwrap();
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        // Chromium reads commands from descriptor 3, and answers on 4.
        let mut child = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(FLAGS)
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Self { child, replies, calls: 0, session: None, events: Vec::new(), _profile: profile };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Log", "Network", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut message = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            message["sessionId"] = session.clone();
        }
        let _ = write!(self.child.stdin.as_ref().unwrap(), "{message}\0");
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            bytes.pop().expect("chromium has ended, or is not on PATH: scripts/test installs it");
            let mut reply: Value = serde_json::from_slice(&bytes).unwrap();
            if reply["id"] == self.calls {
                assert!(reply["error"].is_null(), "{method}: {reply}");
                return reply["result"].take();
            }
            self.events.push(reply);
        }
    }

    /// Begins to load a page.
    pub fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url}));
    }

    /// Gives the tab a screen of this width, in the `light` or `dark` scheme.
    pub fn emulate(&mut self, width: u32, scheme: &str) {
        let screen =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", features);
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let mut reply =
            self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    /// Reads a property of the first element that matches, or calls a method of it.
    pub fn query(&mut self, selector: &str, member: &str) -> Value {
        self.evaluate(&format!("document.querySelector({})?.{member}", json!(selector)))
    }

    /// The text of the first element that matches.
    pub fn text(&mut self, selector: &str) -> String {
        self.query(selector, "textContent").as_str().unwrap_or_default().into()
    }

    /// Waits until the element is visible and shows `text`.
    #[track_caller]
    pub fn expect(&mut self, selector: &str, text: &str) {
        eventually_blocking(&format!("{selector} shows {text:?}"), || {
            self.query(selector, "checkVisibility()") == true
                && self
                    .query(selector, "textContent")
                    .as_str()
                    .is_some_and(|all| all.contains(text))
        });
    }

    /// Waits until the element no longer shows `text`.
    #[track_caller]
    pub fn expect_no(&mut self, selector: &str, text: &str) {
        eventually_blocking(&format!("{selector} drops {text:?}"), || {
            self.query(selector, "textContent").as_str().is_some_and(|all| !all.contains(text))
        });
    }

    /// Types `text` in place of what the field holds, and presses Enter.
    pub fn enter(&mut self, selector: &str, text: &str) {
        self.query(selector, "focus()");
        self.query(selector, "select()");
        self.call("Input.insertText", json!({"text": text}));
        self.call(
            "Input.dispatchKeyEvent",
            json!({"type": "keyDown", "key": "Enter", "text": "\r"}),
        );
    }

    /// Presses Escape.
    pub fn press_escape(&mut self) {
        self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": "Escape"}));
    }

    /// The parameters of each event of this kind so far.
    pub fn events(&self, method: &str) -> impl Iterator<Item = &Value> {
        self.events
            .iter()
            .filter(move |event| event["method"] == method)
            .map(|event| &event["params"])
    }
}

impl Drop for Browser {
    /// Chromium ends when its pipe is closed, which `wait` does.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
