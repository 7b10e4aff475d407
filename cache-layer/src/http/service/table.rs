//! One layer over a whole router, which picks each request's policy from a table.

use http::Request;
use http::request::Parts;
use http_body::Body;

use super::future::{ResponseFuture, State};
use crate::http::load::origin::Origin;
use crate::http::request::context::RouteContext;
use crate::http::request::router::RouterId;
use crate::http::request::{flags, target};
use crate::{Cache, Policies};

#[inline(never)]
pub(crate) fn serve<S: Origin<B>, B: Body + Default + Send + 'static>(
    cache: &Cache,
    policies: &Policies,
    router: RouterId,
    request: Request<B>,
    origin: &S,
) -> ResponseFuture<S::Failure> {
    let (head, body) = request.into_parts();
    let path = target::original(&head).path();
    let policy = (policies.policy(path, flags::route_name(&head)))
        .or_else(|| policies.retired(path).filter(|_| !head.method.is_safe()));
    let request = Request::from_parts(head, body);
    let Some(policy) = policy else {
        return ResponseFuture(State::Waiting(Box::pin(origin.clone().ask(request))));
    };
    let parameters = |request: &mut Parts| policies.parameters(target::original(request).path());
    let context =
        RouteContext { parameters: &parameters, ..RouteContext::new(cache, policy, router) };
    super::serve::serve(context, request, || origin.clone())
}
