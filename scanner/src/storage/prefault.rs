//! Maps a download's memory while its request waits, so that the bytes do not stop at every page.

use std::convert::Infallible;
use std::time::Duration;

use bytes::BytesMut;

/// Lets the requests that were started with this one go out first.
const HEAD_START: Duration = Duration::from_millis(2);

/// Never ends: it is meant to lose a race with the reply.
pub(super) async fn prefault(buffer: &mut BytesMut) -> Infallible {
    tokio::time::sleep(HEAD_START).await;
    #[cfg(target_os = "linux")]
    {
        let (spare, page_bytes) = (buffer.spare_capacity_mut(), rustix::param::page_size());
        let skipped = spare.as_ptr().align_offset(page_bytes).min(spare.len());
        let pages = &mut spare[skipped..];
        let bytes = pages.len() / page_bytes * page_bytes;
        #[allow(
            unsafe_code,
            reason = "one call maps all the pages, where touching each takes a fault"
        )]
        // SAFETY: the pages lie within `buffer`, and this advice changes no byte. Failing is harmless.
        unsafe {
            libc::madvise(pages.as_mut_ptr().cast(), bytes, libc::MADV_POPULATE_WRITE);
        }
    }
    #[cfg(not(target_os = "linux"))]
    let _ = buffer;
    std::future::pending().await
}
