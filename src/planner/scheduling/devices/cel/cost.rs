//! Bounds the work of a CEL expression without running it.
//!
//! A limit on loops is not enough, since `cel.bind` can double a string at each level with no loop at all. So the size of
//! every value is bounded too.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue};

/// Real selectors cost 10 to 300.
const MOST_COST: u64 = 5000;
const MOST_DEPTH: usize = 64;
/// The API server allows a device's attribute 64 bytes, and a device 32 attributes.
const SIZE_OF_A_DEVICES_VALUE: u64 = 64;
const BYTES_IN_A_STEP: u64 = 32;
const COST_OF_A_PATTERN: u64 = 100;

/// Functions whose result has a fixed size, and whose work grows no faster than their arguments.
const MEASURING: &[&str] = &[
    "_==_",
    "_!=_",
    "_<_",
    "_<=_",
    "_>_",
    "_>=_",
    "_&&_",
    "_||_",
    "!_",
    "-_",
    "_-_",
    "_*_",
    "_/_",
    "_%_",
    "@in",
    "@not_strictly_false",
    "size",
    "startsWith",
    "endsWith",
    "int",
    "uint",
    "double",
    "bool",
    "hasValue",
    "none",
    "quantity",
    "isQuantity",
    "semver",
    "isSemver",
    "compareTo",
    "isGreaterThan",
    "isLessThan",
    "add",
    "sub",
    "sign",
    "isInteger",
    "asInteger",
    "asApproximateFloat",
    "major",
    "minor",
    "patch",
];
/// Functions whose result is no larger than their arguments together.
const COMBINING: &[&str] = &[
    "_+_",
    "_?_:_",
    "_[_]",
    "_[?_]",
    "_?._",
    "string",
    "dyn",
    "lowerAscii",
    "upperAscii",
    "trim",
    "substring",
    "charAt",
    "split",
    "of",
    "ofNonZeroValue",
    "or",
    "orValue",
    "value",
];
/// Functions that compare each part of one argument with each part of another.
const SEARCHING: &[&str] = &["contains", "indexOf", "lastIndexOf", "equivalent", "intersects", "matches"];

#[derive(Clone, Copy, Default)]
struct Bound {
    cost: u64,
    /// Of the value, in bytes and elements.
    size: u64,
}

/// The error says why the expression is not modelled.
pub fn of(expression: &IdedExpr) -> Result<u64, String> {
    bound(expression, &mut Vec::new(), 0).map(|bound| bound.cost)
}

/// The variables in scope, each with its size. The innermost is last.
type Scope<'e> = Vec<(&'e str, u64)>;

fn bound<'e>(expression: &'e IdedExpr, scope: &mut Scope<'e>, depth: usize) -> Result<Bound, String> {
    if depth > MOST_DEPTH {
        return Err("is nested too deeply".into());
    }
    let mut of_all = |parts: Vec<&'e IdedExpr>| -> Result<Vec<Bound>, String> {
        parts.into_iter().map(|part| bound(part, scope, depth + 1)).collect()
    };
    let Bound { cost, size } = match &expression.expr {
        Expr::Literal(LiteralValue::String(text)) => Bound { cost: 0, size: text.inner().len() as u64 },
        Expr::Literal(LiteralValue::Bytes(bytes)) => Bound { cost: 0, size: bytes.inner().len() as u64 },
        Expr::Literal(_) => Bound::default(),
        Expr::Ident(name) => {
            let own = scope.iter().rfind(|(variable, _)| variable == name);
            Bound { cost: 0, size: own.map_or(SIZE_OF_A_DEVICES_VALUE, |(_, size)| *size) }
        }
        Expr::Select(select) => sum(&of_all(vec![&select.operand])?),
        Expr::List(list) => sum(&of_all(list.elements.iter().collect())?),
        Expr::Map(map) => {
            let pairs = map.entries.iter().filter_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => Some([&entry.key, &entry.value]),
                EntryExpr::StructField(_) => None,
            });
            sum(&of_all(pairs.flatten().collect())?)
        }
        Expr::Call(call) => of_call(call, &of_all(call.target.as_deref().into_iter().chain(&call.args).collect())?)?,
        Expr::Comprehension(comprehension) => of_loop(comprehension, scope, depth + 1)?,
        Expr::Struct(_) | Expr::Unspecified => return Err("builds an object".into()),
    };
    // Both numbers stay small, since every part has passed this check.
    let cost = cost + 1 + size / BYTES_IN_A_STEP / 4;
    if cost > MOST_COST { Err("may take too long".into()) } else { Ok(Bound { cost, size: size + 1 }) }
}

fn sum(parts: &[Bound]) -> Bound {
    Bound { cost: parts.iter().map(|part| part.cost).sum(), size: parts.iter().map(|part| part.size).sum() }
}

fn of_call(call: &CallExpr, arguments: &[Bound]) -> Result<Bound, String> {
    let (name, all) = (call.func_name.as_str(), sum(arguments));
    if COMBINING.contains(&name) {
        Ok(all)
    } else if MEASURING.contains(&name) {
        Ok(Bound { size: 0, ..all })
    } else if SEARCHING.contains(&name) {
        let pairs: u64 = arguments.iter().rev().take(2).map(|it| it.size).product();
        let setup = if name == "matches" { COST_OF_A_PATTERN } else { 0 };
        Ok(Bound { cost: all.cost + setup + pairs / BYTES_IN_A_STEP, size: 0 })
    } else {
        Err(format!("calls {name}"))
    }
}

/// Every macro becomes a comprehension. `cel.bind` is one over an empty list, whose accumulator is the variable.
fn of_loop<'e>(it: &'e ComprehensionExpr, scope: &mut Scope<'e>, depth: usize) -> Result<Bound, String> {
    let (range, start) = (bound(&it.iter_range, scope, depth)?, bound(&it.accu_init, scope, depth)?);
    let rounds = if let Expr::List(list) = &it.iter_range.expr { list.elements.len() as u64 } else { range.size };
    let outer = scope.len();
    scope.extend([(it.accu_var.as_str(), 0), (it.iter_var.as_str(), range.size)]);
    let round = sum(&[bound(&it.loop_cond, scope, depth)?, bound(&it.loop_step, scope, depth)?]);
    scope.truncate(outer);
    scope.push((&it.accu_var, start.size + rounds * round.size));
    let result = bound(&it.result, scope, depth)?;
    scope.truncate(outer);
    Ok(Bound { cost: range.cost + start.cost + rounds * round.cost + result.cost, size: result.size })
}
