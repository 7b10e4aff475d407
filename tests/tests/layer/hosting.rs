//! The layer around other services than an axum router, and over real connections.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;

use bytes::Bytes;
use cache_layer::Policy;
use futures_util::future::join_all;
use http::{Request, Response, Version};
use http_body_util::{BodyExt, Empty, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};

use crate::shop::*;

async fn serve(shop: &Shop) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/top", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, shop.app.clone()).into_future());
    url
}

#[tokio::test]
async fn http_2_shares_entries_with_http_1_and_keys_by_its_authority() {
    let shop = Shop::new(cache(), exact(600), async |call| call.version());
    let url = serve(&shop).await;
    let address = url.parse::<http::Uri>().unwrap().authority().unwrap().to_string();
    Client::builder(TokioExecutor::new())
        .build_http::<Empty<Bytes>>()
        .get(url.parse().unwrap())
        .await
        .unwrap();

    let stream = TokioIo::new(tokio::net::TcpStream::connect(address).await.unwrap());
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    for (url, expected) in [
        (&*url, "v1"),
        ("http://a.test/top", "v2"),
        ("http://b.test/top", "v3"),
        ("http://a.test/top", "v2"),
    ] {
        let response = sender
            .send_request(Request::get(url).body(Empty::<Bytes>::new()).unwrap())
            .await
            .unwrap();
        assert_eq!(response.version(), Version::HTTP_2);
        assert_eq!(response.collect().await.unwrap().to_bytes(), expected);
    }
}

#[tokio::test]
async fn a_plain_hyper_server_needs_no_axum() {
    let calls = Arc::new(AtomicUsize::new(0));
    let origin =
        service_fn(move |_: Request<http_body_util::combinators::BoxBody<Bytes, hyper::Error>>| {
            let text = calls.fetch_add(1, SeqCst).to_string();
            async { io::Result::Ok(Response::new(Full::<Bytes>::from(text))) }
        });
    let service = ServiceBuilder::new()
        .map_request(|request: Request<Incoming>| request.map(BodyExt::boxed))
        .layer(cache().layer(exact(600)))
        .service(origin);
    let (near, far) = tokio::io::duplex(4096);
    tokio::spawn(
        hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(far), TowerToHyperService::new(service)),
    );
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(near)).await.unwrap();
    tokio::spawn(connection);
    for (method, expected) in
        [("GET", "0"), ("HEAD", ""), ("GET", "0"), ("POST", "1"), ("GET", "2")]
    {
        sender.ready().await.unwrap();
        let request = Request::builder().method(method).body(Empty::<Bytes>::new()).unwrap();
        assert_eq!(
            sender.send_request(request).await.unwrap().collect().await.unwrap().to_bytes(),
            expected
        );
    }
}

#[tokio::test]
async fn the_layer_protects_an_api_from_an_outgoing_client() {
    let api = Shop::slow(exact(1).bypass_if(|_| true), |call| {
        reply(200, "cache-control: max-age=600", call.version())
    });
    let url = serve(&api).await;
    let client = cache()
        .layer(Policy::http())
        .layer(Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>());
    let fetch = async |_| {
        let response =
            client.clone().oneshot(Request::get(&url).body(Empty::new()).unwrap()).await.unwrap();
        response.collect().await.unwrap().to_bytes()
    };
    assert!(join_all((0..50).map(fetch)).await.iter().all(|body| body == "v1"));
    assert_eq!(api.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_first_caller_gets_the_services_error_and_waiters_get_502() {
    let service = cache().layer(exact(30)).layer(service_fn(async |_: Request<String>| {
        sleep(QUERY).await;
        Err::<Response<String>, _>("refused")
    }));
    let results = join_all((0..3).map(|_| service.clone().oneshot(Request::default()))).await;
    let statuses: Vec<_> = results
        .into_iter()
        .map(|result| result.map(|response| response.status().as_u16()))
        .collect();
    assert_eq!(statuses, [Err("refused"), Ok(502), Ok(502)]);
}

#[tokio::test(start_paused = true)]
async fn hits_are_served_while_the_inner_service_is_not_ready() {
    #[derive(Clone)]
    struct ReadyOnce(Arc<AtomicUsize>);

    impl Service<Request<String>> for ReadyOnce {
        type Response = Response<String>;
        type Error = io::Error;
        type Future = std::future::Ready<io::Result<Response<String>>>;

        fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> Poll<io::Result<()>> {
            if self.0.fetch_add(1, SeqCst) == 0 { Poll::Ready(Ok(())) } else { Poll::Pending }
        }

        fn call(&mut self, _: Request<String>) -> Self::Future {
            std::future::ready(Ok(Response::default()))
        }
    }

    let service = cache().layer(exact(600)).layer(ReadyOnce(Arc::default()));
    for (target, status) in [("/", 200), ("/cold", 504), ("/", 200)] {
        let response = service
            .clone()
            .oneshot(Request::get(target).body(String::new()).unwrap())
            .await
            .unwrap();
        assert_eq!(response.status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_asks_its_own_router_for_its_own_url_gets_508_and_not_a_hang() {
    let router = Arc::new(std::sync::OnceLock::new());
    let inner = router.clone();
    let shop = Shop::new(cache(), exact(30), move |_| {
        let router = inner.get().cloned();
        async move {
            let Some(router) = router else { return pending().await };
            ask(&router, "GET /top").await.status.to_string()
        }
    });
    router.set(shop.app.clone()).unwrap();
    assert_eq!(shop.top().await, "508");
}
