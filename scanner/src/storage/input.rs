//! Standard input as a file. It can be read only once, so it is copied, to a file with no name.

use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{self, BoxFuture, Shared};
use trawl_resources::{Error, ErrorKind, Result};

use super::file::{Location, Stamp};
use super::{File, Grant, disk};

/// The path that names standard input.
pub const STANDARD_INPUT: &str = "-";

type Spool = Shared<BoxFuture<'static, Result<Arc<OwnedFd>>>>;

static SPOOL: OnceLock<Spool> = OnceLock::new();

/// Says that this process reads its statements from standard input, so no relation can.
pub fn reserve_standard_input() {
    let taken = "standard input holds the SQL; give that as an argument or with -f FILE";
    SPOOL.get_or_init(|| refused(taken));
}

fn refused(why: &str) -> Spool {
    future::err(Error::invalid(why)).boxed().shared()
}

/// Waits for the end of the input. If the caller leaves, the copy goes on for the next.
pub(super) async fn file(grant: &Grant) -> Result<File> {
    grant.check_input()?;
    let copy = SPOOL.get_or_init(start).clone().await?;
    let (size, stamp) = disk::version(&rustix::fs::fstat(&*copy).map_err(disk::failed)?);
    let (name, location) = (STANDARD_INPUT.to_owned(), Location::Input { stamp });
    Ok(File::new(name, size, location, Default::default()))
}

/// The copy that [`file`] made.
pub(super) fn open(grant: &Grant) -> Result<OwnedFd> {
    grant.check_input()?;
    let copy = SPOOL.get().and_then(Shared::peek).cloned();
    let copy = copy.ok_or_else(|| Error::invalid("it is another process's standard input"))?;
    copy?.try_clone().map_err(uncopied)
}

pub(super) async fn read(
    listed: (u64, Stamp),
    grant: &Grant,
    ranges: &[std::ops::Range<u64>],
) -> Result<Vec<bytes::Bytes>> {
    let (fd, ranges) = (open(grant)?, ranges.to_vec());
    disk::blocking(move || disk::read_version(&fd, listed, &ranges)).await
}

fn start() -> Spool {
    if io::stdin().is_terminal() {
        return refused("standard input is a terminal; pipe a file in, or name one");
    }
    let (done, outcome) = oneshot::channel();
    // Not one of a runtime's threads: the runtime would wait for it, and a pipe may never end.
    let thread = std::thread::Builder::new().spawn(move || done.send(copy()));
    let outcome = async move {
        let copy = outcome.await.map_err(io::Error::other);
        thread.and(copy).flatten().map_err(uncopied)
    };
    outcome.boxed().shared()
}

fn copy() -> io::Result<Arc<OwnedFd>> {
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut io::stdin().lock(), &mut copy)?;
    Ok(Arc::new(copy.into()))
}

fn uncopied(error: io::Error) -> Error {
    let message = format!("cannot copy standard input to a temporary file: {error}");
    Error::new(ErrorKind::Invalid, message).with_source(error)
}
