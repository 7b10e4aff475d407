//! Whom a node trusts, and how it proves who it is.

use redis::{Client, ConnectionInfo, RedisResult};

/// The contents of PEM files.
#[derive(Clone, Default)]
pub(crate) struct Certificates {
    #[cfg(feature = "redis-tls")]
    pub(crate) root: Option<Vec<u8>>,
    #[cfg(feature = "redis-tls")]
    pub(crate) client: Option<redis::ClientTlsConfig>,
}

impl Certificates {
    pub(super) fn client(&self, info: ConnectionInfo) -> RedisResult<Client> {
        #[cfg(feature = "redis-tls")]
        if let Some(certificates) = self.get() {
            return Client::build_with_tls(info, certificates);
        }
        Client::open(info)
    }
}

#[cfg(feature = "redis-tls")]
impl Certificates {
    pub(super) fn check(&self, uses_tls: bool) -> Result<(), &'static str> {
        if !uses_tls {
            return match self.get() {
                Some(_) => Err("a certificate needs a rediss:// URL"),
                None => Ok(()),
            };
        }
        // rustls panics if several providers are compiled in and none is chosen. One that the
        // application has installed stays; ring is the fallback because it builds everywhere.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // The client would take it for an empty list, and then trust no server.
        if self.root.as_ref().is_some_and(|pem| chain(pem).is_none()) {
            return Err("the root certificate must be the contents of a PEM file");
        }
        self.client.as_ref().map_or(Ok(()), check_pair)
    }

    pub(super) fn get(&self) -> Option<redis::TlsCertificates> {
        let (root_cert, client_tls) = (self.root.clone(), self.client.clone());
        (root_cert.is_some() || client_tls.is_some())
            .then_some(redis::TlsCertificates { root_cert, client_tls })
    }
}

#[cfg(feature = "redis-tls")]
fn chain(pem: &[u8]) -> Option<Vec<rustls::pki_types::CertificateDer<'static>>> {
    let chain: Result<Vec<_>, _> = rustls::pki_types::pem::PemObject::pem_slice_iter(pem).collect();
    chain.ok().filter(|chain| !chain.is_empty())
}

/// The client would find these faults only when it connects, and its messages can quote the key.
#[cfg(feature = "redis-tls")]
fn check_pair(pair: &redis::ClientTlsConfig) -> Result<(), &'static str> {
    let chain = chain(&pair.client_cert)
        .ok_or("the client certificate must be the contents of a PEM file")?;
    let key = rustls::pki_types::pem::PemObject::from_pem_slice(&pair.client_key).map_err(
        |_| "the client certificate's key must be the contents of a PEM file, with no passphrase",
    )?;
    let Some(provider) = rustls::crypto::CryptoProvider::get_default() else { return Ok(()) };
    match rustls::sign::CertifiedKey::from_der(chain, key, provider) {
        Ok(_) => Ok(()),
        Err(rustls::Error::InconsistentKeys(_)) => {
            Err("the key does not belong to the client certificate")
        }
        Err(rustls::Error::InvalidCertificate(_)) => {
            Err("the client certificate must be a well-formed X.509 certificate of version 3")
        }
        Err(_) => Err("the client certificate's key is of a kind that rustls cannot use"),
    }
}
