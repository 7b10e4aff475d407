//! Each version of `metrics` has a global recorder of its own, and drops what it is sent while that is
//! unset. So both are sent everything.

macro_rules! facade {
    ($version:ident, $facade:ident) => {
        pub(super) mod $version {
            use std::sync::Arc;
            use std::time::Duration;

            pub(crate) use ::$facade::Key;
            use ::$facade::{Label, Level, Metadata, Unit, with_recorder};

            use crate::metrics::series::{Amount, LOAD_DURATION, Sample};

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
                pub(crate) fn publish(&mut self, samples: &[Sample]) {
                    with_recorder(|recorder| {
                        let address = std::ptr::from_ref(recorder).addr();
                        if self.recorder != address {
                            *self = Self { recorder: address, ..Self::default() };
                            let (name, text) = LOAD_DURATION;
                            recorder.describe_histogram(
                                name.into(),
                                Some(Unit::Seconds),
                                text.into(),
                            );
                        }
                        for Sample { metric: (name, text), labels, amount } in samples {
                            let labels =
                                labels.iter().map(|(key, it)| Label::new(*key, it.clone()));
                            let key = Key::from_parts(*name, Vec::from_iter(labels));
                            let total = if let Amount::Total(total) = amount { *total } else { 0 };
                            let before = self.totals.insert(key.clone(), total);
                            match (amount, before) {
                                (Amount::Total(_), None) => {
                                    recorder.describe_counter((*name).into(), None, (*text).into());
                                    recorder.register_counter(&key, &METADATA).increment(total);
                                }
                                (Amount::Total(_), Some(before)) => {
                                    let more = total.saturating_sub(before);
                                    recorder.register_counter(&key, &METADATA).increment(more);
                                }
                                (Amount::Level(level), _) => {
                                    if before.is_none() {
                                        recorder.describe_gauge(
                                            (*name).into(),
                                            None,
                                            (*text).into(),
                                        );
                                    }
                                    recorder.register_gauge(&key, &METADATA).set(*level);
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
