//! The Flight SQL calls: statements and prepared statements.

use arrow::error::ArrowError;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest,
    ActionCreatePreparedStatementResult, CommandPreparedStatementQuery,
    CommandPreparedStatementUpdate, CommandStatementQuery, CommandStatementUpdate, ProstMessageExt,
    SqlInfo, TicketStatementQuery,
};
use arrow_flight::{Action, FlightDescriptor, FlightEndpoint, FlightInfo, Ticket};
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::{Code, Request, Response, Status};
use trawl_engine::{Error, ErrorKind, Rows, Session, Statement};

use crate::tickets::Tickets;
use crate::{messages, portable};

/// A status travels percent-encoded in a header, and clients drop headers over 8 KiB.
const STATUS_LIMIT_BYTES: usize = 2048;

pub(crate) struct FlightSql {
    session: Session,
    tickets: Tickets<Rows>,
}

impl FlightSql {
    pub(crate) fn new(session: Session) -> Self {
        Self {
            session,
            tickets: Tickets::new(),
        }
    }

    /// For a client that expects no result. No statement changes a row, so the count is zero.
    async fn update(&self, sql: &str) -> Result<i64, Error> {
        let mut rows = self.session.fork().execute(&only_statement(sql)?).await?;
        while rows.try_next().await?.is_some() {}
        Ok(0)
    }

    /// Binds and plans `sql` once: the schema announced here is that of the rows fetched later.
    /// A change to a catalog is made here, and its result is empty.
    async fn plan(&self, sql: &str, descriptor: FlightDescriptor) -> Result<FlightInfo, Error> {
        let rows = self.session.fork().execute(&only_statement(sql)?).await?;
        for warning in rows.warnings() {
            tracing::warn!(query = %rows.id(), "{warning}");
        }
        let info = FlightInfo::new().try_with_schema(&portable::schema(&rows.schema()));
        let info = info.map_err(unsendable)?;
        let statement_handle = self.tickets.park(rows)?.to_vec().into();
        let ticket = Ticket::new(
            TicketStatementQuery { statement_handle }
                .as_any()
                .encode_to_vec(),
        );
        Ok(info
            .with_descriptor(descriptor)
            .with_endpoint(FlightEndpoint::new().with_ticket(ticket)))
    }
}

#[tonic::async_trait]
impl FlightSqlService for FlightSql {
    type FlightService = Self;

    async fn get_flight_info_statement(
        &self,
        query: CommandStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Result<Response<FlightInfo>, Status> {
        self.plan(&query.query, request.into_inner())
            .await
            .map(Response::new)
            .map_err(status)
    }

    /// The handle is the SQL itself, so the server keeps nothing, and each execution finds its
    /// files anew. For the same reason the schema is not known yet.
    async fn do_action_create_prepared_statement(
        &self,
        query: ActionCreatePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<ActionCreatePreparedStatementResult, Status> {
        only_statement(&query.query).map_err(status)?;
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: query.query.into(),
            ..Default::default()
        })
    }

    async fn get_flight_info_prepared_statement(
        &self,
        query: CommandPreparedStatementQuery,
        request: Request<FlightDescriptor>,
    ) -> Result<Response<FlightInfo>, Status> {
        let sql = prepared(&query.prepared_statement_handle).map_err(status)?;
        self.plan(sql, request.into_inner())
            .await
            .map(Response::new)
            .map_err(status)
    }

    async fn do_put_statement_update(
        &self,
        update: CommandStatementUpdate,
        _: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        self.update(&update.query).await.map_err(status)
    }

    async fn do_put_prepared_statement_update(
        &self,
        update: CommandPreparedStatementUpdate,
        _: Request<PeekableFlightDataStream>,
    ) -> Result<i64, Status> {
        let sql = prepared(&update.prepared_statement_handle).map_err(status)?;
        self.update(sql).await.map_err(status)
    }

    async fn do_action_close_prepared_statement(
        &self,
        _: ActionClosePreparedStatementRequest,
        _: Request<Action>,
    ) -> Result<(), Status> {
        Ok(())
    }

    /// The stream owns the rows, so a client that goes away ends the query.
    async fn do_get_statement(
        &self,
        ticket: TicketStatementQuery,
        _: Request<Ticket>,
    ) -> Result<Response<<Self as FlightService>::DoGetStream>, Status> {
        let rows = self
            .tickets
            .claim(&ticket.statement_handle)
            .ok_or_else(|| {
                Status::not_found("the ticket is unknown, used or expired; run the statement again")
            })?;
        let schema = portable::schema(&rows.schema());
        let head = stream::iter([Ok(messages::of_schema(&schema))]);
        let body = rows
            .map(move |batch| messages::of_batch(&batch?, &schema).map_err(unsendable))
            .map_ok(|messages| stream::iter(messages).map(Ok))
            .map_err(status)
            .try_flatten();
        Ok(Response::new(head.chain(body).boxed()))
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}

fn prepared(handle: &[u8]) -> Result<&str, Error> {
    str::from_utf8(handle).map_err(|_| Error::invalid("not a handle of a prepared statement"))
}

fn only_statement(sql: &str) -> Result<Statement, Error> {
    let mut statements = trawl_engine::statements(sql);
    match (statements.next().transpose()?, statements.next()) {
        (Some(statement), None) if statement.changes_session() => Err(Error::invalid(
            "SET and USE would not outlast their statement, as this server keeps no sessions; \
             write names in full, and start the server with --set KEY=VALUE",
        )),
        (Some(statement), None) => Ok(statement),
        _ => Err(Error::invalid("send exactly one statement at a time")),
    }
}

fn unsendable(error: ArrowError) -> Error {
    Error::invalid(format!("cannot send the result: {error}")).with_source(error)
}

fn status(error: Error) -> Status {
    let code = match error.kind() {
        ErrorKind::Invalid => Code::InvalidArgument,
        ErrorKind::Denied => Code::PermissionDenied,
        ErrorKind::FileChanged => Code::Aborted,
        ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::OutOfMemory | ErrorKind::Overloaded => Code::ResourceExhausted,
        ErrorKind::TimedOut => Code::DeadlineExceeded,
        ErrorKind::Cancelled => Code::Cancelled,
        ErrorKind::BadData => Code::DataLoss,
        ErrorKind::Bug => Code::Internal,
    };
    let mut message = error.to_string();
    message.truncate(message.floor_char_boundary(STATUS_LIMIT_BYTES));
    Status::new(code, message)
}
