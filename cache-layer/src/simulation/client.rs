//! Reads and writes, made through the public API.

use http::header::{ACCEPT_LANGUAGE, AUTHORIZATION, CACHE_STATUS, RETRY_AFTER};
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};

use super::headers::{LOAD, READ, number};
use super::history::{Answer, Load, Purge, Read, Visitor};
use super::node::Host;
use super::scenario::{Page, Route, TTL};
use crate::core::{Millis, duration};
use crate::{Cache, LoadError, Policy, Reach, ResponseBody};

#[derive(Clone)]
pub(super) struct Client {
    pub(super) host: Host,
    pub(super) cache: Cache,
    pub(super) page: Page,
    pub(super) policy: Policy,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Write {
    Tag,
    SoftTag,
    Everything,
    /// `invalidate_uri`, or `invalidate_key` for a value.
    Address,
    /// A `POST` through the layer, or `set` for a value.
    Through,
}

impl Client {
    /// Hangs up after `patience`.
    pub(super) async fn read(self, visitor: Visitor, patience: Millis) {
        let (node, page) = (self.host.id, self.page);
        let is_composed = visitor.language == 1 && self.host.note(|it, _| it.scenario.composed);
        let id = self.host.note(|world, began| {
            world.history.reads.push(Read {
                node,
                page,
                visitor,
                began,
                ended: None,
                answer: None,
            });
            world.history.reads.len() - 1
        });
        let asking = async {
            if is_composed {
                return self.get_composed(id).await;
            } else if page.0 == Route::Value {
                return self.get_value(id).await;
            }
            let mut request = Request::get(page.path())
                .header(READ, id)
                .header(ACCEPT_LANGUAGE, u16::from(visitor.language));
            if let Some(user) = visitor.user {
                request = request.header(AUTHORIZATION, u16::from(user));
            }
            self.send(request).await
        };
        let answer = tokio::time::timeout(duration(patience), asking).await.ok();
        self.host.note(|world, now| {
            let read = &mut world.history.reads[id];
            (read.ended, read.answer) = (Some(now), answer);
        });
    }

    async fn send(&self, request: http::request::Builder) -> Answer {
        let (host, page) = (self.host.clone(), self.page);
        let origin = service_fn(move |request| host.clone().handle(page, request));
        let service = self.cache.layer(self.policy.clone().scope("shop")).layer(origin);
        let Ok(response) = service.oneshot(request.body(String::new()).unwrap()).await else {
            return Answer { status: 502, ..Answer::default() };
        };
        answer(response).await
    }

    /// The response has no tag of its own and outlasts the run, so only bubbling can end it.
    async fn get_composed(&self, read: usize) -> Answer {
        let client = self.clone();
        let handler = service_fn(move |_: Request<String>| {
            let client = client.clone();
            async move {
                let Answer { status, load, body, .. } = client.get_value(read).await;
                let response = Response::builder().status(status);
                load.iter().fold(response, |it, load| it.header(LOAD, *load)).body(body)
            }
        });
        let service =
            self.cache.layer(Policy::ttl(duration(100 * TTL)).scope("shop")).layer(handler);
        let request = Request::get(self.page.path()).body(String::new()).unwrap();
        answer(service.oneshot(request).await.unwrap()).await
    }

    async fn get_value(&self, read: usize) -> Answer {
        let (host, page) = (self.host.clone(), self.page);
        let nobody = Visitor { user: None, language: 0 };
        let loader = move || async move { host.query(page, read, nobody).await };
        match self.cache.get_or_load(page.path(), &self.policy, loader).await {
            Ok((load, body)) => Answer { status: 200, load: Some(load), body, ..Answer::default() },
            Err(error) => {
                Answer { status: 500, shed: matches!(error, LoadError::Shed), ..Answer::default() }
            }
        }
    }

    /// Commits a new version of the page, and then tells the cache.
    pub(super) async fn write(&self, how: Write) {
        let Self { host, cache, page, .. } = self;
        let (node, page, is_value) = (host.id, *page, page.0 == Route::Value);
        let sets = is_value && how == Write::Through;
        let committed = host.note(|world, began| {
            let row = world.rows.entry(page).or_default();
            // A value that is set must be the latest, so its writer holds the row until then.
            if row.locked_by.is_some_and(|node| world.history.nodes[node].crashed.is_none()) {
                return None;
            }
            (row.version, row.locked_by) = (row.version + 1, sets.then_some(node));
            let (version, of_everything) = (row.version, how == Write::Everything);
            let purge = Purge {
                node,
                page,
                version,
                of_everything,
                began,
                returned: None,
                delivered: false,
            };
            world.history.purges.extend((how != Write::SoftTag).then_some(purge));
            Some((version, (how != Write::SoftTag).then(|| world.history.purges.len() - 1)))
        });
        let Some((version, purge)) = committed else { return };
        let reach = match how {
            Write::SoftTag if is_value => cache.invalidate_all().soft().await,
            Write::SoftTag => cache.invalidate_tag(page.path()).soft().await,
            Write::Everything => cache.invalidate_all().await,
            Write::Through if is_value => self.set(version).await,
            Write::Tag | Write::Address if is_value => cache.invalidate_key(page.path()).await,
            Write::Tag => cache.invalidate_tag(page.path()).await,
            Write::Address => cache.invalidate_uri(&page.path().parse().unwrap()).await,
            Write::Through => {
                self.send(Request::post(page.path())).await;
                Reach::Queued
            }
        };
        let Some(purge) = purge else { return };
        host.note(|world, now| {
            let purge = &mut world.history.purges[purge];
            (purge.returned, purge.delivered) = (Some(now), reach == Reach::Everywhere);
        });
    }

    async fn set(&self, version: u32) -> Reach {
        let (page, body) = (self.page, format!("set to v{version}"));
        let id = self.host.note(|world, began| {
            world.history.loads.push(Load {
                node: self.host.id,
                page,
                read: None,
                visitor: Visitor { user: None, language: 0 },
                version,
                body: body.clone(),
                personal: false,
                succeeded: true,
                began,
                ended: None,
            });
            world.history.loads.len() - 1
        });
        let reach = self.cache.set(page.path(), &self.policy, (id, body)).await;
        self.host.note(|world, now| {
            world.history.loads[id].ended = Some(now);
            world.rows.entry(page).or_default().locked_by = None;
        });
        reach
    }
}

async fn answer(response: Response<ResponseBody>) -> Answer {
    let (head, body) = response.into_parts();
    let Ok(body) = body.collect().await else { return Answer { status: 502, ..Answer::default() } };
    Answer {
        status: head.status.as_u16(),
        load: number(&head.headers, LOAD),
        body: String::from_utf8(body.to_bytes().into()).unwrap(),
        cache_status: head.headers[CACHE_STATUS].to_str().unwrap().into(),
        shed: head.headers.contains_key(RETRY_AFTER),
    }
}
