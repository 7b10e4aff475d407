//! Each version of `metrics` has a global recorder of its own, and drops what it is sent while that is
//! unset. So both are sent everything.

macro_rules! facade {
    ($version:ident, $facade:ident) => {
        pub(super) mod $version {
            use std::sync::Arc;
            use std::time::Duration;

            pub(crate) use ::$facade::Key;
            use ::$facade::{Label, Level, Metadata, Unit, with_recorder};

            use crate::metrics::series::{Amount, LOAD_DURATION, Samples};

            static METADATA: Metadata<'static> = Metadata::new("cache_layer", Level::INFO, None);

            /// What one recorder has been told. Counters go out as increments, so that those of several
            /// caches add up.
            #[derive(Default)]
            pub(crate) struct Sent {
                /// The recorder's address. One that is installed late is told of all that it missed.
                recorder: usize,
                totals: foldhash::HashMap<Key, u64>,
            }

            impl Sent {
                pub(crate) fn publish(&mut self, samples: &Samples) {
                    with_recorder(|recorder| {
                        let address = std::ptr::from_ref(recorder).addr();
                        if self.recorder != address {
                            *self = Self { recorder: address, ..Self::default() };
                            let (name, text) = (LOAD_DURATION.0.into(), LOAD_DURATION.1.into());
                            recorder.describe_histogram(name, Some(Unit::Seconds), text);
                        }
                        for (&((name, text), ref labels), &amount) in samples {
                            let key = Key::from_parts(
                                name,
                                Vec::from_iter(labels.iter().map(Label::from)),
                            );
                            match amount {
                                Amount::Total(total) => {
                                    let before = self.totals.insert(key.clone(), total);
                                    if before.is_none() {
                                        recorder.describe_counter(name.into(), None, text.into());
                                    }
                                    let more = total.saturating_sub(before.unwrap_or(0));
                                    recorder.register_counter(&key, &METADATA).increment(more);
                                }
                                Amount::Level(level) => {
                                    if self.totals.insert(key.clone(), 0).is_none() {
                                        recorder.describe_gauge(name.into(), None, text.into());
                                    }
                                    recorder.register_gauge(&key, &METADATA).set(level);
                                }
                            }
                        }
                    });
                }
            }

            pub(crate) fn load_key(route: &Arc<str>) -> Key {
                Key::from_parts(LOAD_DURATION.0, vec![Label::new("route", route.clone())])
            }

            pub(crate) fn record_load(key: &Key, took: Duration) {
                with_recorder(|recorder| recorder.register_histogram(key, &METADATA).record(took));
            }
        }
    };
}

facade!(v0_24, metrics_0_24);
facade!(v0_25, metrics);
