//! A list that only grows, so that reading it takes no lock.

use std::sync::OnceLock;

pub(crate) struct Chain<T>(OnceLock<Box<(T, Self)>>);

impl<T> Default for Chain<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Chain<T> {
    pub(crate) fn push(&self, item: T) {
        let (mut end, mut link) = (self, Some(Box::new((item, Self::default()))));
        while let Some(new) = link.take() {
            link = end.0.set(new).err();
            end = end.0.get().map_or(end, |taken| &taken.1);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::successors(self.0.get(), |link| link.1.0.get()).map(|link| &link.0)
    }
}
