//! The functions that stand in for DataFusion's where those wrap, truncate or drop a time zone.

mod arithmetic;
mod mean;
mod retime;
mod span_sum;
mod sum;
mod timezone;
pub(crate) mod travel;

pub(crate) use arithmetic::Arithmetic;
pub(crate) use mean::mean;
pub(crate) use retime::retime;
pub(crate) use sum::sum;
pub(crate) use timezone::timezone;
