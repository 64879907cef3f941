//! Stands in for a worker, or before one.

use std::sync::Arc;

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status, Streaming};

type Reply<T> = Result<Response<T>, Status>;
type Many<T> = BoxStream<'static, Result<T, Status>>;
/// From a call's name and its JSON.
type Change = dyn Fn(&str, String) -> Result<String, Status> + Send + Sync;

pub struct Proxy {
    pub url: String,
    _serving: AbortOnDropHandle<()>,
}

/// With no worker, what `change` gives is the reply.
struct Service {
    worker: Option<FlightServiceClient<Channel>>,
    change: Arc<Change>,
}

impl Proxy {
    /// Passes each call on to `worker`, as `change` leaves it.
    pub fn before(
        worker: &str,
        change: impl Fn(&str, String) -> Result<String, Status> + Send + Sync + 'static,
    ) -> Self {
        let endpoint = Channel::from_shared(worker.replace("grpc", "http")).unwrap();
        let worker = Some(FlightServiceClient::new(endpoint.connect_lazy()));
        let change = Arc::new(change);
        Self::start(Service { worker, change })
    }

    /// A worker of another release, which understands nothing but a greeting.
    pub fn of_protocol(protocol: u32) -> Self {
        let change = Arc::new(move |call: &str, _| match call {
            "hello" => Ok(format!(r#"{{"protocol": {protocol}, "later": 1}}"#)),
            _ => Err(Status::unimplemented(call)),
        });
        Self::start(Service {
            worker: None,
            change,
        })
    }

    fn start(service: Service) -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("grpc://{}", incoming.local_addr().unwrap());
        let router = Server::builder().add_service(FlightServiceServer::new(service));
        let serving = tokio::spawn(async { router.serve_with_incoming(incoming).await.unwrap() });
        Self {
            url,
            _serving: AbortOnDropHandle::new(serving),
        }
    }
}

fn unused<T>() -> Reply<T> {
    Err(Status::unimplemented("no server calls this"))
}

#[tonic::async_trait]
impl FlightService for Service {
    type HandshakeStream = Many<HandshakeResponse>;
    type ListFlightsStream = Many<FlightInfo>;
    type DoGetStream = Streaming<FlightData>;
    type DoPutStream = Many<PutResult>;
    type DoExchangeStream = Many<FlightData>;
    type DoActionStream = Many<arrow_flight::Result>;
    type ListActionsStream = Many<ActionType>;

    async fn do_action(&self, mut request: Request<Action>) -> Reply<Self::DoActionStream> {
        let Action { r#type, body } = request.get_mut();
        let changed = (self.change)(r#type, String::from_utf8_lossy(body).into_owned())?;
        let Some(mut worker) = self.worker.clone() else {
            let reply = Ok(arrow_flight::Result::new(changed));
            return Ok(Response::new(stream::iter([reply]).boxed()));
        };
        *body = changed.into();
        Ok(worker.do_action(request).await?.map(StreamExt::boxed))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        match self.worker.clone() {
            Some(mut worker) => worker.do_get(request).await,
            None => unused(),
        }
    }

    async fn handshake(
        &self,
        _: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        unused()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        unused()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        unused()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        unused()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        unused()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        unused()
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        unused()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        unused()
    }
}
