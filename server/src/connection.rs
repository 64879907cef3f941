//! A client's socket, and what lasts as long as it does.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::{Connected, TlsConnectInfo};
use tonic::{Request, Status};

use crate::clients::Client;

#[derive(Clone, Default)]
pub(crate) struct Connection {
    /// The session of whoever uses the admin's token on this connection.
    pub admin: Arc<Mutex<Option<Arc<Client>>>>,
    pub closed: CancellationToken,
}

impl Connection {
    pub(crate) fn of<T>(request: &Request<T>) -> Result<&Self, Status> {
        let extensions = request.extensions();
        (extensions.get::<Self>())
            .or_else(|| extensions.get().map(TlsConnectInfo::get_ref))
            .ok_or_else(|| Status::internal("the call came on no connection"))
    }
}

pub(crate) struct Socket {
    stream: TcpStream,
    connection: Connection,
}

impl Socket {
    pub(crate) fn new(stream: TcpStream) -> Self {
        // It fails only on a socket that is already dead, which the first read reports.
        let _ = stream.set_nodelay(true);
        Self {
            stream,
            connection: Connection::default(),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.connection.closed.cancel();
    }
}

impl Connected for Socket {
    type ConnectInfo = Connection;

    fn connect_info(&self) -> Connection {
        self.connection.clone()
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
