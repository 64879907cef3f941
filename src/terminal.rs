//! What is known of the terminal, if there is one.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use rustix::process::getpgrp;
use rustix::termios::{tcgetpgrp, tcgetwinsize};

/// For a terminal that does not tell, and for messages that go to a file.
const USUAL_WIDTH: usize = 80;

pub fn width(stream: impl AsFd) -> usize {
    let columns = tcgetwinsize(stream).ok().map(|size| size.ws_col.into());
    columns.filter(|it| *it > 0).unwrap_or(USUAL_WIDTH)
}

/// Whether standard error is a terminal on which a line can be written over.
pub fn can_redraw() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Whether another job has the terminal, as after `trawl … &`.
pub fn is_in_background() -> bool {
    tcgetpgrp(io::stderr()).is_ok_and(|group| group != getpgrp())
}
