//! The functions that a selector may call.

use std::sync::{Arc, LazyLock};

use cel::common::types::{CelBool, CelDouble, CelInt, CelString};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError, extensions};
use ebbtide_model::Quantity;

use super::values::{CelQuantity, CelSemver};

/// The most memory for a compiled pattern, which also bounds the time that it takes to compile and to run.
const LARGEST_PATTERN: usize = 16 << 10;

pub static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    let declared = declare(&mut environment);
    debug_assert_eq!(declared, Ok(()));
    Arc::new(environment)
});

/// Declares a `function` or a `method`, whose target is its first argument. The body is `None` for an error.
macro_rules! overload {
    ($env:ident, $how:ident $name:literal, |$($argument:ident: $type:ident),*| $body:expr) => {{
        fn call<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
            let mut arguments = arguments.iter();
            let mut run = || {
                $(let $argument = arguments.next()?.downcast_ref::<$type>()?;)*
                $body
            };
            run().map(CowVal::owned).ok_or_else(|| ExecutionError::function_error($name, "its argument is not valid"))
        }
        let mut types = vec![$(<$type as Val>::cel_type().to_owned()),*];
        let id = concat!(stringify!($how), " ", $name $(, " ", stringify!($type))*);
        match stringify!($how) {
            "method" => $env.add_member_overload($name, id, types.remove(0), types, call)?,
            _ => $env.add_overload($name, id, types, call)?,
        }
    }};
}

fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    for extension in [extensions::bindings, extensions::strings, extensions::sets] {
        env.add_extension(extension)?;
    }
    overload!(env, method "matches", |text: CelString, pattern: CelString| matches(text, pattern));
    overload!(env, function "matches", |text: CelString, pattern: CelString| matches(text, pattern));

    overload!(env, function "quantity", |text: CelString| text.inner().parse().ok().map(CelQuantity));
    overload!(env, function "isQuantity", |text: CelString| truth(text.inner().parse::<Quantity>().is_ok()));
    overload!(env, method "compareTo", |a: CelQuantity, b: CelQuantity| number(a.cmp(b) as i8));
    overload!(env, method "isGreaterThan", |a: CelQuantity, b: CelQuantity| truth(a > b));
    overload!(env, method "isLessThan", |a: CelQuantity, b: CelQuantity| truth(a < b));
    overload!(env, method "add", |a: CelQuantity, b: CelQuantity| Some(CelQuantity(a.0 + b.0)));
    overload!(env, method "sub", |a: CelQuantity, b: CelQuantity| Some(CelQuantity(a.0 - b.0)));
    overload!(env, method "add", |a: CelQuantity, b: CelInt| Some(CelQuantity(a.0 + Quantity::from_units(*b.inner()))));
    overload!(env, method "sub", |a: CelQuantity, b: CelInt| Some(CelQuantity(a.0 - Quantity::from_units(*b.inner()))));
    overload!(env, method "sign", |a: CelQuantity| number(a.0.units().signum()));
    overload!(env, function "sign", |a: CelQuantity| number(a.0.units().signum()));
    overload!(env, method "isInteger", |a: CelQuantity| truth(a.0.whole().is_some()));
    overload!(env, method "asInteger", |a: CelQuantity| number(a.0.whole()?));
    overload!(env, method "asApproximateFloat", |a: CelQuantity| Some(CelDouble::from(a.0.approximate())));

    overload!(env, function "semver", |text: CelString| CelSemver::parse(text.inner()));
    overload!(env, function "isSemver", |text: CelString| truth(CelSemver::parse(text.inner()).is_some()));
    overload!(env, method "compareTo", |a: CelSemver, b: CelSemver| number(a.cmp(b) as i8));
    overload!(env, method "isGreaterThan", |a: CelSemver, b: CelSemver| truth(a > b));
    overload!(env, method "isLessThan", |a: CelSemver, b: CelSemver| truth(a < b));
    overload!(env, method "major", |a: CelSemver| number(a.0.major));
    overload!(env, method "minor", |a: CelSemver| number(a.0.minor));
    overload!(env, method "patch", |a: CelSemver| number(a.0.patch));
    Ok(())
}

fn truth(value: bool) -> Option<CelBool> {
    Some(value.into())
}

fn number(value: impl TryInto<i64>) -> Option<CelInt> {
    value.try_into().ok().map(CelInt::from)
}

fn matches(text: &CelString<'_>, pattern: &CelString<'_>) -> Option<CelBool> {
    truth(
        regex_lite::RegexBuilder::new(pattern.inner()).size_limit(LARGEST_PATTERN).build().ok()?.is_match(text.inner()),
    )
}
