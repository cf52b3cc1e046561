//! Evaluates the CEL selectors of DeviceClasses and claims.
//!
//! Any user who may create a claim can write a selector, so the work is bounded before anything runs: `cost.rs` refuses
//! an expression that could take long, or that calls a function whose meaning in Kubernetes is not modelled here.

mod cost;
mod library;
mod values;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cel::common::types::CelBool;
use cel::{Context, IdedExpr, Value};
use ebbtide_model::{Device, Name};
use rustc_hash::FxHashMap;

/// The API server's limit.
const LONGEST_EXPRESSION: usize = 10 << 10;
/// Far deeper than any real selector, and shallow enough for the stack of the parser.
const DEEPEST_NESTING: u16 = 32;
/// The cache starts afresh once it has this many selectors, or this many verdicts. Attributes such as a UUID make every
/// device a new one.
const MOST_SELECTORS: usize = 2048;
const MOST_VERDICTS: usize = 400_000;

pub struct CompiledSelector {
    pub text: Name,
    expression: IdedExpr,
    /// An upper bound on the work of one evaluation.
    pub cost: u64,
}

/// Whether a device matches, or the error of the evaluation.
pub type Verdict = Result<bool, Name>;

/// Compiled selectors and their verdicts, kept from pass to pass.
#[derive(Default)]
pub struct Selectors {
    compiled: Mutex<FxHashMap<Name, Result<Arc<CompiledSelector>, Name>>>,
    /// Keyed by the selector's text, and by a digest of the device and its driver.
    verdicts: Mutex<FxHashMap<(Name, u64), Verdict>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Selectors {
    /// The error says why the selector is not modelled, in words that follow "it".
    pub fn compile(&self, text: &Name) -> Result<Arc<CompiledSelector>, Name> {
        let mut compiled = lock(&self.compiled);
        if compiled.len() >= MOST_SELECTORS {
            compiled.clear();
        }
        compiled.entry(text.clone()).or_insert_with(|| compile(text).map(Arc::new).map_err(Name::from)).clone()
    }

    pub fn judge(&self, selector: &CompiledSelector, driver: &str, (device, digest): (&Device, u64)) -> Verdict {
        let mut verdicts = lock(&self.verdicts);
        if verdicts.len() >= MOST_VERDICTS {
            verdicts.clear();
        }
        verdicts.entry((selector.text.clone(), digest)).or_insert_with(|| evaluate(selector, driver, device)).clone()
    }
}

fn compile(text: &Name) -> Result<CompiledSelector, String> {
    if text.len() > LONGEST_EXPRESSION {
        return Err("is longer than 10 KiB".into());
    }
    let parser = library::ENVIRONMENT.parser().max_recursion_depth(DEEPEST_NESTING);
    let expression = parser.parse(text).map_err(|_| "cannot be parsed, or is nested too deeply")?;
    Ok(CompiledSelector { text: text.clone(), cost: cost::of(&expression)?, expression })
}

fn evaluate(selector: &CompiledSelector, driver: &str, device: &Device) -> Verdict {
    let mut context = Context::with_env(library::ENVIRONMENT.clone());
    context.add_variable_as_val("device", values::of_device(driver, device)?);
    let result = Value::resolve_val(&selector.expression, &context).map_err(|it| format!("{:.200}", it.to_string()))?;
    result.downcast_ref::<CelBool>().map(|it| *it.inner()).ok_or_else(|| "the result is not true or false".into())
}

#[cfg(test)]
mod tests {
    use ebbtide_model::Attribute;
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const TRUE_OF_THE_GPU: [&str; 14] = [
        "device.driver == 'gpu.io' && !device.allowMultipleAllocations",
        "device.attributes['gpu.io'].model.lowerAscii().matches('^.*a\\\\d00$')",
        "device.attributes['other.io'].numa == 1 && device.attributes['gpu.io'].mig",
        "!has(device.attributes['unknown.io'].model) && !('unknown.io' in device.attributes)",
        "'gpu.io' in device.attributes && 'model' in device.attributes['gpu.io']",
        "device.attributes['gpu.io'].?cores.orValue(7) == 7",
        "cel.bind(gpu, device.attributes['gpu.io'], gpu.model in ['T4', 'A100'])",
        "['A1', 'B2'].exists(prefix, device.attributes['gpu.io'].model.startsWith(prefix))",
        "device.capacity['gpu.io'].memory == quantity('40960Mi')",
        "device.capacity['gpu.io'].memory.compareTo(quantity('40Gi')) >= 0",
        "device.capacity['gpu.io'].memory.sub(quantity('1Gi')).add(1).isLessThan(quantity('40Gi'))",
        "quantity('2k').asInteger() == 2000 && !quantity('1m').isInteger() && !isQuantity('1 GB')",
        "device.attributes['gpu.io'].version.isGreaterThan(semver('1.9.0')) && !isSemver('1.9')",
        "device.attributes['gpu.io'].version.minor() == 10 && sets.contains([1, 2], [2])",
    ];

    fn verdict(text: &str) -> Result<Verdict, String> {
        let attributes = [
            ("model", Attribute::String("A100".into())),
            ("mig", Attribute::Bool(true)),
            ("other.io/numa", Attribute::Int(1)),
            ("version", Attribute::Version { version: "1.10.0".into() }),
        ];
        let attributes = attributes.map(|(name, value)| (name.into(), value)).into();
        let capacity = [("memory".into(), "40Gi".parse().unwrap())].into();
        Ok(evaluate(&compile(&text.into())?, "gpu.io", &Device { attributes, capacity, ..Device::default() }))
    }

    #[test]
    fn selectors_read_a_device_as_in_kubernetes() {
        for text in TRUE_OF_THE_GPU {
            assert_eq!(verdict(text), Ok(Ok(true)), "{text}");
            assert_eq!(verdict(&format!("!({text})")), Ok(Ok(false)), "{text}");
        }
    }

    #[test]
    fn an_unknown_name_or_a_result_of_another_type_is_an_error_and_no_mismatch() {
        for text in ["device.attributes['gpu.io'].cores == 1", "device.driver", "quantity('x').sign() == 1"] {
            assert!(matches!(verdict(text), Ok(Err(_))), "{text}");
        }
    }

    #[test]
    fn a_selector_that_could_take_long_is_never_run() {
        let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
        let loops = (0..6).fold("true".to_owned(), |inner, at| format!("{ten}.all(x{at}, {inner})"));
        let eightfold = |inner: String, _| format!("cel.bind(s, s + s + s + s + s + s + s + s, {inner})");
        let growth = format!("cel.bind(s, device.driver, {})", (0..12).fold("s != ''".to_owned(), eightfold));
        for text in [loops, growth] {
            assert_eq!(verdict(&text), Err("may take too long".into()), "{text}");
        }
        let deep = [format!("{}true{}", "(".repeat(3000), ")".repeat(3000)), format!("1{} > 0", " + 1".repeat(2500))];
        for text in
            deep.into_iter().chain([format!("device{}", ".a".repeat(4000)), "lists.range(99).size() > 0".into()])
        {
            assert!(verdict(&text).is_err(), "{text:.40}");
        }
        assert!(matches!(verdict("device.driver.matches('((a{900}){900}){900}')"), Ok(Err(_))));
    }

    #[test]
    fn garbled_selectors_cause_no_panic() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut parsed = 0;
        for _ in 0..300 {
            let mut part = || {
                let text = TRUE_OF_THE_GPU[random.random_range(0..TRUE_OF_THE_GPU.len())];
                text.split_at(random.random_range(0..=text.len()))
            };
            parsed += usize::from(verdict(&[part().0, part().1].concat()).is_ok());
        }
        assert!(parsed > 0, "none got as far as the evaluation");
    }
}
