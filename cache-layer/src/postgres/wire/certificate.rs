//! Judging a server's certificate, as strictly as `sslmode` asks.

use std::sync::Arc;

use ring::digest;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::postgres::error::{FollowError, Result};

#[derive(Debug)]
pub(super) struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T> = std::result::Result<T, rustls::Error>;

impl Verifier {
    pub(super) fn new(
        roots: RootCertStore,
        revoked: Vec<CertificateRevocationListDer<'static>>,
        checks_name: bool,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Self> {
        let chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        let chain = chain.with_crls(revoked).enforce_revocation_expiration().build();
        Ok(Self {
            chain: Some(chain.map_err(FollowError::new)?),
            checks_name,
            ..Self::of_any(provider)
        })
    }

    /// Accepts any certificate whose key the server holds, which channel binding relies on.
    pub(super) fn of_any(provider: &CryptoProvider) -> Self {
        let algorithms = provider.signature_verification_algorithms;
        Self { chain: None, checks_name: false, algorithms }
    }

    /// rustls reads an X.509 v1 certificate, which older set-up guides make, only as a root. That
    /// gives its key.
    fn verify_by_key(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        let mut store = RootCertStore::empty();
        store.add(certificate.clone())?;
        let key = &*store.roots[0].subject_public_key_info;
        let length = key.len().to_be_bytes();
        let length = &length[key.len().leading_zeros() as usize / 8..];
        let long_form = Vec::from_iter((key.len() > 127).then_some(0x80 | length.len() as u8));
        let sequence = [&[0x30], &*long_form, length, key].concat();
        verify_tls13_signature_with_raw_key(message, &sequence.into(), signature, &self.algorithms)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        match chain.verify_server_cert(certificate, others, name, ocsp, now) {
            // The name is checked last, so the chain is good.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        match ParsedCertificate::try_from(certificate) {
            Ok(_) => verify_tls12_signature(message, certificate, signature, &self.algorithms),
            Err(_) => self.verify_by_key(message, certificate, signature),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        match ParsedCertificate::try_from(certificate) {
            Ok(_) => verify_tls13_signature(message, certificate, signature, &self.algorithms),
            Err(_) => self.verify_by_key(message, certificate, signature),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// What SCRAM binds to: the certificate, hashed as it was signed and with SHA-256 at least.
pub(super) fn end_point(certificate: &CertificateDer<'_>) -> Vec<u8> {
    const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01";
    const ECDSA: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03";
    /// RSA-PSS names its hash apart.
    const SHA2: &[u8] = b"\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02";
    let names = |family: &[u8], last: u8| {
        certificate.windows(family.len() + 1).any(|oid| oid.split_last() == Some((&last, family)))
    };
    let algorithm = match () {
        () if names(RSA, 12) || names(ECDSA, 3) || names(SHA2, 2) => &digest::SHA384,
        () if names(RSA, 13) || names(ECDSA, 4) || names(SHA2, 3) => &digest::SHA512,
        () => &digest::SHA256,
    };
    digest::digest(algorithm, certificate).as_ref().into()
}
