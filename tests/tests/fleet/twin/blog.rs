//! What the two versions of the API share: its rows, its users and its error.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Article {
    pub slug: String,
    pub author_id: u8,
    author: String,
    text: String,
}

#[derive(Serialize)]
pub struct View {
    pub article: Article,
    pub favourite: bool,
}

#[derive(Clone)]
pub struct User {
    pub id: u8,
}

fn user(request: &Parts) -> Option<User> {
    let token = request.headers.get("authorization")?.to_str().ok()?;
    Some(User { id: token.parse().ok()? })
}

impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = StatusCode;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        user(request).ok_or(StatusCode::UNAUTHORIZED)
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for User {
    type Rejection = StatusCode;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Option<Self>, StatusCode> {
        Ok(user(request))
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub enum Error {
    NotFound,
    Taken,
    Internal,
}

impl<E: std::error::Error> From<E> for Error {
    fn from(_: E) -> Self {
        Self::Internal
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::Taken => StatusCode::CONFLICT,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        status.into_response()
    }
}

/// The case of a slug does not matter to it.
#[derive(Clone, Default)]
pub struct Db(Arc<Mutex<Rows>>);

#[derive(Default)]
struct Rows {
    /// Each slug's author and text.
    articles: BTreeMap<String, (u8, String)>,
    names: HashMap<u8, String>,
    favourites: HashMap<u8, HashSet<String>>,
}

impl Rows {
    fn article(&self, slug: &str) -> Option<Article> {
        let slug = slug.to_lowercase();
        let (author_id, text) = self.articles.get(&slug)?.clone();
        let author = self.names.get(&author_id).cloned().unwrap_or_default();
        Some(Article { slug, author_id, author, text })
    }
}

impl Db {
    /// Its result takes a while to arrive, so that writes overtake loads.
    async fn query<T>(&self, query: impl FnOnce(&mut Rows) -> Result<T>) -> Result<T> {
        let result = query(&mut self.0.lock().unwrap());
        tokio::time::sleep(Duration::from_millis(1)).await;
        result
    }

    pub async fn latest(&self) -> Result<Vec<String>> {
        self.query(|rows| Ok(rows.articles.keys().cloned().collect())).await
    }

    pub async fn articles(&self, slugs: &[String]) -> Result<HashMap<String, Article>> {
        let found = |rows: &Rows, slug: &String| Some((slug.clone(), rows.article(slug)?));
        self.query(|rows| Ok(slugs.iter().filter_map(|slug| found(rows, slug)).collect())).await
    }

    pub async fn favourites(&self, viewer: Option<User>) -> Result<HashSet<String>> {
        let Some(User { id }) = viewer else { return Ok(HashSet::new()) };
        self.query(|rows| Ok(rows.favourites.get(&id).cloned().unwrap_or_default())).await
    }

    pub async fn publish(&self, user: u8, slug: &str) -> Result<()> {
        self.query(|rows| {
            rows.article(slug).map_or(Ok(()), |_| Err(Error::Taken))?;
            rows.articles.insert(slug.to_lowercase(), (user, String::new()));
            Ok(())
        })
        .await
    }

    pub async fn edit(&self, user: u8, slug: &str, text: String) -> Result<()> {
        self.query(|rows| {
            let own = rows.articles.get_mut(&slug.to_lowercase()).filter(|row| row.0 == user);
            own.ok_or(Error::NotFound)?.1 = text;
            Ok(())
        })
        .await
    }

    pub async fn toggle_favourite(&self, user: u8, slug: &str) -> Result<()> {
        self.query(|rows| {
            let slug = rows.article(slug).ok_or(Error::NotFound)?.slug;
            let favourites = rows.favourites.entry(user).or_default();
            if !favourites.remove(&slug) {
                favourites.insert(slug);
            }
            Ok(())
        })
        .await
    }

    pub async fn rename(&self, user: u8, name: String) -> Result<()> {
        self.query(|rows| Ok(rows.names.insert(user, name))).await.map(drop)
    }

    pub async fn delete_articles_of(&self, user: u8) -> Result<Vec<Article>> {
        self.query(|rows| {
            let all = rows.articles.keys().filter_map(|slug| rows.article(slug));
            let own = Vec::from_iter(all.filter(|article| article.author_id == user));
            rows.articles.retain(|_, row| row.0 != user);
            Ok(own)
        })
        .await
    }
}
