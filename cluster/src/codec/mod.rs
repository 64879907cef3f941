//! A fragment's plan as bytes. Its scans travel beside it, since a worker must open their files
//! before it can make a plan of them, and decoding cannot wait.

mod known;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, not_impl_err};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion_distributed::{DistributedCodec, DistributedLeafExec, NetworkBoundaryExt};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_proto_converter, physical_plan_to_bytes_with_proto_converter,
};
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr_with_converter;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};
use parking_lot::Mutex;
use prost::Message;
use trawl_engine::distributed::{decode_function, encode_function, external};
use trawl_scanner::{OpaqueExec, Parcel, Received, ScanExec};

use self::known::Known;
use crate::plan::{InOrderExec, PartExec, Plan, is_lost_in_encoding};

/// The first byte of an operator that DataFusion does not know.
const OF_LIBRARY: u8 = 0;
const SCAN: u8 = 1;
const IN_ORDER: u8 = 2;
const EXCHANGE: u8 = 3;
const OPAQUE: u8 = 4;

#[derive(Message)]
struct ExchangeNode {
    #[prost(bytes, tag = 1)]
    of_library: Vec<u8>,
    #[prost(message, required, tag = 2)]
    known: Known,
}

#[derive(Message)]
struct ScanNode {
    /// Its place among the fragment's scans.
    #[prost(uint64, tag = 1)]
    parcel: u64,
    #[prost(message, repeated, tag = 2)]
    expressions: Vec<PhysicalExprNode>,
}

#[derive(Default)]
struct Codec {
    /// Whose functions a worker has too. `None` while decoding.
    state: Option<SessionState>,
    /// Only finds out whether the plan can be encoded.
    is_trial: bool,
    packed: Mutex<Vec<Parcel>>,
    received: Mutex<Vec<Option<Received>>>,
}

/// Encodes plans for one session.
pub(crate) struct Encoder(Mutex<Codec>);

impl Encoder {
    pub fn new(state: SessionState) -> Self {
        Self(Mutex::new(Codec {
            state: Some(state),
            ..Codec::default()
        }))
    }

    /// Fails if a stage below the top of `staged` has an operator or a function that cannot travel.
    pub fn check(&self, staged: &Plan) -> Result<()> {
        let check = |node: &Plan| match node.is_network_boundary() {
            true => self.run(node, true).map(|_| TreeNodeRecursion::Jump),
            false => Ok(TreeNodeRecursion::Continue),
        };
        staged.apply(check).map(drop)
    }

    /// The scalar subqueries that `plan` names must have run.
    pub fn encode(&self, plan: &Plan) -> Result<(Vec<u8>, Vec<Parcel>)> {
        self.run(plan, false)
    }

    fn run(&self, plan: &Plan, is_trial: bool) -> Result<(Vec<u8>, Vec<Parcel>)> {
        let mut codec = self.0.lock();
        codec.is_trial = is_trial;
        let bytes = physical_plan_to_bytes_with_proto_converter(plan.clone(), &*codec, &*codec);
        let parcels = std::mem::take(codec.packed.get_mut());
        Ok((bytes?.into(), parcels))
    }
}

pub(crate) fn decode(bytes: &[u8], scans: Vec<Received>, task: &TaskContext) -> Result<Plan> {
    let codec = Codec {
        received: Mutex::new(scans.into_iter().map(Some).collect()),
        ..Codec::default()
    };
    physical_plan_from_bytes_with_proto_converter(bytes, task, &codec, &codec)
}

impl Codec {
    /// A worker finds a function by its name, so that name must mean this very function.
    fn check_known<F: PartialEq>(
        &self,
        (name, function): (&str, &F),
        known: impl Fn(&SessionState) -> &std::collections::HashMap<String, Arc<F>>,
    ) -> Result<()> {
        match self.state.as_ref().and_then(|state| known(state).get(name)) {
            Some(found) if **found == *function => Ok(()),
            _ => not_impl_err!("sending this form of {name} to a worker"),
        }
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let (scan, splits) = match (
            node.downcast_ref::<PartExec>(),
            node.downcast_ref::<ScanExec>(),
        ) {
            (Some(part), _) => (&part.scan, Some(&part.splits)),
            (_, Some(scan)) => (scan, None),
            _ if node.is::<OpaqueExec>() => {
                bytes.push(OPAQUE);
                return Ok(());
            }
            _ if node.is::<InOrderExec>() => {
                bytes.push(IN_ORDER);
                return Ok(());
            }
            _ if let Some(leaf) = node.downcast_ref::<DistributedLeafExec>()
                && self.is_trial =>
            {
                return self.try_encode(leaf.original().clone(), bytes, converter);
            }
            _ if node.is_network_boundary() => {
                let (known, mut of_library) = (Known::of(&node, self)?, Vec::new());
                if !self.is_trial {
                    DistributedCodec.try_encode(node, &mut of_library, converter)?;
                }
                bytes.push(EXCHANGE);
                bytes.extend(ExchangeNode { of_library, known }.encode_to_vec());
                return Ok(());
            }
            _ => {
                bytes.push(OF_LIBRARY);
                return DistributedCodec.try_encode(node, bytes, converter);
            }
        };
        let expressions = scan.expressions().map_err(external)?;
        let expressions = expressions
            .iter()
            .map(|it| converter.physical_expr_to_proto(it, self));
        let encoded = ScanNode {
            expressions: expressions.collect::<Result<_>>()?,
            parcel: self.packed.lock().len() as u64,
        };
        if !self.is_trial {
            let all = || Ok(scan.loads()?.iter().map(|load| load.split).collect());
            let parcel = splits
                .cloned()
                .map_or_else(all, Ok)
                .and_then(|it: Vec<_>| scan.pack(&it));
            self.packed.lock().push(parcel.map_err(external)?);
        }
        bytes.push(SCAN);
        bytes.extend(encoded.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        task: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let malformed = || internal_datafusion_err!("a fragment has a malformed operator");
        match (bytes, inputs) {
            ([OF_LIBRARY, rest @ ..], _) => {
                DistributedCodec.try_decode(rest, inputs, task, converter)
            }
            ([EXCHANGE, rest @ ..], _) => {
                let node = ExchangeNode::decode(rest).map_err(|_| malformed())?;
                let exchange =
                    DistributedCodec.try_decode(&node.of_library, inputs, task, converter)?;
                node.known.restore(exchange, task, self)
            }
            ([OPAQUE], [input]) => Ok(Arc::new(OpaqueExec::new(input.clone()))),
            ([IN_ORDER], [input]) => Ok(Arc::new(InOrderExec::new(input.clone()))),
            ([SCAN, rest @ ..], []) => {
                let node = ScanNode::decode(rest).map_err(|_| malformed())?;
                let received =
                    (self.received.lock().get_mut(node.parcel as usize)).and_then(Option::take);
                let (received, context) = (
                    received.ok_or_else(malformed)?,
                    PhysicalPlanDecodeContext::new(task, self),
                );
                let parse = |it| converter.proto_to_physical_expr(it, received.columns(), &context);
                let expressions = node.expressions.iter().map(parse).collect::<Result<_>>()?;
                Ok(Arc::new(received.into_scan(expressions)?))
            }
            _ => Err(malformed()),
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        let known = self.check_known((function.name(), function), SessionState::scalar_functions);
        known.or_else(|refusal| {
            bytes.extend(encode_function(function).ok_or(refusal)?);
            Ok(())
        })
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        decode_function(name, bytes).map_or_else(
            || not_impl_err!("the function {name}"),
            |it| Ok(Arc::new(it)),
        )
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, _: &mut Vec<u8>) -> Result<()> {
        self.check_known(
            (function.name(), function),
            SessionState::aggregate_functions,
        )
    }

    fn try_encode_udwf(&self, function: &WindowUDF, _: &mut Vec<u8>) -> Result<()> {
        self.check_known((function.name(), function), SessionState::window_functions)
    }
}

/// DataFusion's own, but that a scalar subquery travels as its value, and nothing is dropped.
impl PhysicalProtoConverterExtension for Codec {
    fn proto_to_execution_plan(
        &self,
        node: &PhysicalPlanNode,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Plan> {
        self.default_proto_to_execution_plan(node, context)
    }

    fn execution_plan_to_proto(
        &self,
        plan: &Plan,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalPlanNode> {
        if is_lost_in_encoding(plan) {
            return not_impl_err!("sending this form of window function to a worker");
        }
        PhysicalPlanNode::try_from_physical_plan_with_converter(plan.clone(), codec, self)
    }

    fn proto_to_physical_expr(
        &self,
        node: &PhysicalExprNode,
        input: &Schema,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let expr = self.default_proto_to_physical_expr(node, input, context)?;
        // The encoding drops the notes on a call's result, such as that its text is JSON.
        let noted = expr.downcast_ref::<ScalarFunctionExpr>().and_then(|call| {
            let (function, args) = (Arc::new(call.fun().clone()), call.args().to_vec());
            let options = context.task_ctx().session_config().options().clone();
            let anew = ScalarFunctionExpr::try_new(function, args, input, options).ok()?;
            (!anew.return_field(input).ok()?.metadata().is_empty()).then_some(anew)
        });
        Ok(noted.map_or(expr, |call| Arc::new(call)))
    }

    fn physical_expr_to_proto(
        &self,
        expr: &Arc<dyn PhysicalExpr>,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        if !expr.is::<ScalarSubqueryExpr>() {
            return serialize_physical_expr_with_converter(expr, codec, self);
        }
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let value = match self.is_trial {
            true => ScalarValue::try_from(expr.data_type(&no_rows.schema())?)?,
            false => ScalarValue::try_from_array(&expr.evaluate(&no_rows)?.into_array(1)?, 0)?,
        };
        serialize_physical_expr_with_converter(&lit(value), codec, self)
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}
