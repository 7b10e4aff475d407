//! Describing a handler under an attribute to aide, as the function that was written.

use aide::generate::GenContext;
use aide::openapi::{Operation, Response};
use aide::{OperationInput, OperationOutput};

use super::front::Served;
use super::typed::Typed;
use super::write::Write;
use crate::Purging;

type Responses = Vec<(Option<u16>, Response)>;

impl OperationInput for Write {}

macro_rules! input_as_written {
    ($($extractor:ident),+) => {$(
        impl<T, Written: OperationInput> OperationInput for $extractor<T, Written> {
            fn operation_input(context: &mut GenContext, operation: &mut Operation) {
                Written::operation_input(context, operation);
            }

            fn inferred_early_responses(context: &mut GenContext, operation: &mut Operation) -> Responses {
                Written::inferred_early_responses(context, operation)
            }
        }
    )+};
}

input_as_written!(Typed, Served);

impl<T, Written: OperationOutput> OperationOutput for Typed<T, Written> {
    type Inner = Written::Inner;

    fn operation_response(context: &mut GenContext, operation: &mut Operation) -> Option<Response> {
        Written::operation_response(context, operation)
    }

    fn inferred_responses(context: &mut GenContext, operation: &mut Operation) -> Responses {
        Written::inferred_responses(context, operation)
    }
}

/// Alone, it answers as `()` does.
impl OperationOutput for Purging {
    type Inner = ();

    fn operation_response(context: &mut GenContext, operation: &mut Operation) -> Option<Response> {
        <()>::operation_response(context, operation)
    }

    fn inferred_responses(context: &mut GenContext, operation: &mut Operation) -> Responses {
        <()>::inferred_responses(context, operation)
    }
}
