//! A certificate authority made for one test.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::process::{find, run};

/// A folder with `root.crt`, and `server.crt` and `server.key` for 127.0.0.1, which
/// also serve a client.
pub(crate) fn issue() -> TempDir {
    let folder = TempDir::with_prefix("cache-layer-tls-").expect("a temporary folder");
    let openssl = find("openssl", &[], "apt-get install openssl");
    let certificate = |name: &str, extra: &str| {
        run(Command::new(&openssl)
            .current_dir(&folder)
            .args("req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' '))
            .args(["-subj", &format!("/CN=cache-layer test {name}")])
            .args(["-keyout", &format!("{name}.key")])
            .args(["-out", &format!("{name}.crt")])
            .args(extra.split_whitespace()))
    };
    certificate("root", "");
    certificate(
        "server",
        "-CA root.crt -CAkey root.key \
         -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    );
    folder
}

/// Adds `root.crl`, which revokes `server.crt`, and `v1.crt`, which is self-signed with `server.key`.
pub(crate) fn add_unusual(folder: &Path) {
    let config = "[ca]\ndefault_ca = own\n[own]\ndatabase = index\ncrlnumber = number\n\
        default_md = sha256\ndefault_crl_days = 2\ncertificate = root.crt\nprivate_key = root.key\n";
    for (name, text) in [("ca.cnf", config), ("index", ""), ("number", "01")] {
        std::fs::write(folder.join(name), text).expect("a file in a temporary folder");
    }
    for arguments in [
        "ca -config ca.cnf -revoke server.crt",
        "ca -config ca.cnf -gencrl -out root.crl",
        "req -new -key server.key -subj /CN=old -out v1.csr",
        "x509 -req -in v1.csr -signkey server.key -days 2 -out v1.crt",
    ] {
        let openssl = find("openssl", &[], "apt-get install openssl");
        run(Command::new(openssl).current_dir(folder).args(arguments.split(' ')));
    }
}
