//! The connection string, and the names of the lock nodes.

use crate::backend::Slot;
use crate::backend::host::is_host_and_port;

pub(super) struct Address {
    /// Without the path, which the client would expect to exist.
    pub(super) servers: String,
    /// The parent of every lock. Empty for the root.
    pub(super) parent: String,
    namespace: String,
    version: String,
}

impl Address {
    pub(super) fn parse(text: &str, namespace: &str, version: &str) -> Result<Self, String> {
        let (servers, path) = text.split_at(text.find('/').unwrap_or(text.len()));
        // What is not an address may hold a password, so it is not shown.
        if let Some(index) = servers.split(',').position(|server| !is_host_and_port(server)) {
            let place = index + 1;
            return Err(format!(
                "takes host:port[,host:port…][/path], and server number {place} is not host:port"
            ));
        }
        let parent = if path == "/" { "" } else { path };
        let is_name = |name: &str| {
            // A comma means that servers follow the path, and would be left out.
            let is_plain = |byte: u8| byte.is_ascii_graphic() && byte != b',';
            !["", ".", ".."].contains(&name) && name.bytes().all(is_plain)
        };
        if !parent.split('/').skip(1).all(is_name) {
            return Err(
                "takes one path, at the end: names in ASCII, none empty, `.` or `..`".into()
            );
        }
        if parent.split('/').nth(1) == Some("zookeeper") {
            return Err("cannot use /zookeeper, which is the server's own".into());
        }
        let [servers, parent, namespace, version] =
            [servers, parent, namespace, version].map(String::from);
        Ok(Self { servers, parent, namespace, version })
    }

    pub(super) fn lock(&self, slot: Slot) -> String {
        let name = slot.name(Some(&self.namespace), &self.version);
        format!("{}/cache-layer-{name:032x}", self.parent)
    }
}
