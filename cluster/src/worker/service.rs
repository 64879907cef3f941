//! The worker as an Arrow Flight service, for bearers of the cluster's token alone.

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};
use trawl_resources::{Error, ErrorKind, Result};

use super::Worker;
use crate::protocol::{AskToken, Beat, Call, Dispatch, End, Hello, decode, encode, to_status};

type Reply<T> = Result<Response<T>, Status>;
type Many<T> = BoxStream<'static, Result<T, Status>>;

impl Worker {
    /// Runs before a call's body is read, so that a stranger cannot make the worker hold one.
    pub(super) fn authenticate(&self, request: Request<()>) -> Result<Request<()>, Status> {
        let header = request.metadata().get("authorization");
        let header = header.and_then(|header| header.to_str().ok());
        if header.is_some_and(|header| self.0.peers.token().is_in(header)) {
            return Ok(request);
        }
        let message = "the worker has another TRAWL_CLUSTER_TOKEN";
        let details = to_status(Error::new(ErrorKind::Denied, message))
            .details()
            .to_vec();
        Err(Status::with_details(
            tonic::Code::Unauthenticated,
            message,
            details.into(),
        ))
    }

    async fn act(&self, Action { r#type, body }: Action) -> Result<Vec<u8>> {
        match &*r#type {
            Hello::NAME => encode(&self.hello(decode(&body)?)),
            AskToken::NAME => encode(&self.token(decode(&body)?)?),
            <Dispatch>::NAME => encode(&self.dispatch(decode(&body)?).await?),
            Beat::NAME => encode(&self.beat(decode(&body)?)?),
            End::NAME => encode(&self.end(decode(&body)?)?),
            _ => Err(Error::invalid(NOT_A_SERVER)),
        }
    }
}

const NOT_A_SERVER: &str = "this is a worker, which only a Trawl server calls";

fn refused<T>() -> Reply<T> {
    Err(Status::unimplemented(NOT_A_SERVER))
}

#[tonic::async_trait]
impl FlightService for Worker {
    type HandshakeStream = Many<HandshakeResponse>;
    type ListFlightsStream = Many<FlightInfo>;
    type DoGetStream = Many<FlightData>;
    type DoPutStream = Many<PutResult>;
    type DoExchangeStream = Many<FlightData>;
    type DoActionStream = Many<arrow_flight::Result>;
    type ListActionsStream = Many<ActionType>;

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let reply = self.act(request.into_inner()).await.map_err(to_status)?;
        Ok(Response::new(
            stream::iter([Ok(arrow_flight::Result::new(reply))]).boxed(),
        ))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let messages = decode(&request.into_inner().ticket).and_then(|fetch| self.fetch(fetch));
        Ok(Response::new(
            messages.map_err(to_status)?.map_err(to_status).boxed(),
        ))
    }

    async fn handshake(
        &self,
        _: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        refused()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        refused()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        refused()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        refused()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        refused()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        refused()
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        refused()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        refused()
    }
}
