//! The HTTP client under `object_store`, which keeps what that crate would lose of a reply.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, ETAG, LAST_MODIFIED};
use http::{HeaderMap, StatusCode};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};

use super::network::Network;

/// Put after a listed key that ends in `/`. `object_store` would cut the slash off, and a folder
/// marker would pass for a file.
pub(super) const MARKER_SUFFIX: &str = "\u{10FFFF}";

const MOST_ERROR_BYTES: usize = 64 << 10;
const MOST_PAGE_BYTES: usize = 32 << 20;
const MOST_MESSAGE_CHARS: usize = 300;

#[derive(Clone)]
pub(super) struct Transport {
    reads: reqwest::Client,
    network: Arc<Network>,
    tls: bool,
}

impl Transport {
    pub fn new(network: &Arc<Network>, tls: bool) -> trawl_resources::Result<Self> {
        Ok(Self {
            reads: network.client(tls)?,
            network: network.clone(),
            tls,
        })
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transport")
    }
}

/// A reply other than success. The rest of its body is dropped: it can echo keys and signatures.
#[derive(Clone, Debug)]
pub(super) struct Refusal {
    pub status: StatusCode,
    pub code: String,
    pub message: String,
    /// Where the bucket is, if the reply says.
    pub region: Option<String>,
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_read = request.method().is_safe();
        let is_listing = is_read && request.uri().query().is_some();
        let client = match is_read {
            true => self.reads.clone(),
            false => (self.network.client_for_writes(self.tls))
                .map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?,
        };
        let (mut head, mut body) = client.call(request).await?.into_parts();
        if !head.status.is_success() {
            let text = read_text(body, MOST_ERROR_BYTES).await.unwrap_or_default();
            let refusal = Refusal::new(head.status, &head.headers, &text);
            return Err(HttpError::new(HttpErrorKind::Unknown, refusal));
        }
        if is_listing {
            let page = read_text(body, MOST_PAGE_BYTES).await?;
            // Any other document would parse as an empty listing.
            if !page.contains("<ListBucketResult") {
                let error = std::io::Error::other("the reply is not an S3 listing");
                return Err(HttpError::new(HttpErrorKind::Decode, error));
            }
            body = page
                .replace("/</Key>", &format!("/{MARKER_SUFFIX}</Key>"))
                .into();
        }
        // A header that is not ASCII, such as a user's metadata, would fail the whole request.
        let needed = [CONTENT_LENGTH, CONTENT_RANGE, ETAG, LAST_MODIFIED].into_iter();
        let needed = needed.filter_map(|name| Some((name.clone(), head.headers.remove(name)?)));
        head.headers = needed.collect();
        Ok(HttpResponse::from_parts(head, body))
    }
}

/// Stops reading once it has `most_bytes`.
async fn read_text(body: HttpResponseBody, most_bytes: usize) -> Result<String, HttpError> {
    let (mut chunks, mut bytes) = (body.bytes_stream(), Vec::new());
    while bytes.len() < most_bytes
        && let Some(chunk) = chunks.try_next().await?
    {
        bytes.extend_from_slice(&chunk);
    }
    String::from_utf8(bytes).map_err(|error| HttpError::new(HttpErrorKind::Decode, error))
}

impl Refusal {
    fn new(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let element = |name: &str| {
            let (_, rest) = body.split_once(&format!("<{name}>"))?;
            Some(rest.split_once('<')?.0.replace(char::is_control, " "))
        };
        let region = headers
            .get("x-amz-bucket-region")
            .and_then(|value| value.to_str().ok());
        Self {
            status,
            code: element("Code").unwrap_or_default(),
            message: element("Message").unwrap_or_default(),
            region: region.map(str::to_owned).or_else(|| element("Region")),
        }
    }

    /// Whether other credentials might be accepted. A reply to HEAD has no code.
    pub fn rejects_credentials(&self) -> bool {
        let codes = ["", "ExpiredToken", "InvalidToken", "TokenRefreshRequired"];
        match self.status.as_u16() {
            400 => codes.contains(&self.code.as_str()),
            status => matches!(status, 401 | 403),
        }
    }

    /// The status, code and message, passed through `scrub` before they are shortened.
    pub fn describe(&self, scrub: impl Fn(&str) -> String) -> String {
        let details = match (self.code.as_str(), self.message.as_str()) {
            ("", _) => String::new(),
            (code, "") => format!(" ({code})"),
            (code, message) => format!(" ({code}: {message})"),
        };
        format!("{self}{}", scrub(&details))
            .chars()
            .take(MOST_MESSAGE_CHARS)
            .collect()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "S3 answered {}", self.status)
    }
}

impl std::error::Error for Refusal {}
