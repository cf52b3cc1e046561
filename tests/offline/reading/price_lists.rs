//! Price lists in the forms that clouds and comparison sites export. The figures are made up.

use ebbtide_formats::config::load_config;
use ebbtide_formats::price_list::PriceList;

fn list(csv: &str) -> PriceList {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, csv).unwrap();
    PriceList::read(file.path()).unwrap()
}

/// Each as "name price spot cores GiB GPUs arch".
fn machines(list: &PriceList) -> Vec<String> {
    let types = list.machine_types().into_iter().map(|it| {
        let spot = it.spot_price.map_or("-".into(), |price| price.to_string());
        let (cores, gib) = (it.cpu_millis as f64 / 1000.0, it.memory_bytes as f64 / f64::from(1 << 30));
        format!("{} {} {spot} {cores} {gib} {} {}", it.name, it.price, it.gpus, it.arch.as_deref().unwrap_or("-"))
    });
    types.collect()
}

#[test]
fn of_many_price_columns_the_one_for_linux_on_demand_is_used_and_named() {
    for (csv, column, expected) in [
        (
            "Name,API Name,Instance Memory,vCPUs,GPUs,Windows On Demand cost,On Demand,Linux Reserved cost,\
            Linux Spot Minimum cost,Linux Spot Average cost,EMR cost\n\
            T,t9g.small,2.0 GiB,2 vCPUs for a 4h 48m burst,0,$0.5 hourly,$0.02 hourly,$0.01 hourly,$0.004 hourly,\
            $0.006 hourly,$0.001 hourly\nOld,x1.old,\"1,952.0 GiB\",128 vCPUs,0,$9 hourly,unavailable,,,,",
            "On Demand",
            "t9g.small 0.02 0.006 2 2 0 arm64",
        ),
        (
            "Name,API Name,Instance Memory,vCPUs,GPUs,Linux Pay As You Go cost,Linux Savings Plan,Linux Spot cost\n\
            Standard ND9 v2,ND9 v2,64 GiB,9 vCPUs,2X V100 (NVlink),$7.5 hourly,$5 hourly,unavailable",
            "Linux Pay As You Go cost",
            "ND9 v2 7.5 - 9 64 2 -",
        ),
        (
            "Instance type,vCPUs,Cores,Architecture,Memory (GiB),GPUs,On-Demand Windows pricing,On-Demand Linux pricing\n\
            m9.large,2,1,\"i386, x86_64\",8,-,0.2 USD per Hour,0.1 USD per Hour",
            "On-Demand Linux pricing",
            "m9.large 0.1 - 2 8 0 amd64",
        ),
        (
            "name,numberOfCores,memoryInMB,linuxPrice,windowsPrice,bestPriceRegion\nStandard_D2ps_v9,2,8,0.08,0.17,x / -9",
            "linuxPrice",
            "Standard_D2ps_v9 0.08 - 2 8 0 arm64",
        ),
        (
            "name,vCpus,cpuPlatform,memoryGiB,acceleratorCount,spot,hour,hourSpot,month,month1yCud\n\
            g9-standard-4,4.0,Intel Ice Lake,16.0,1.0,1,0.7,0.25,511,320",
            "hour",
            "g9-standard-4 0.7 0.25 4 16 1 amd64",
        ),
        (
            "Machine type,vCPUs,Memory,Linux SUD cost,Linux On Demand cost,Linux Preemptible cost\n\
            f9-micro,shared,0.6 GiB,$3 monthly,$7.3 monthly,$1 monthly\nn9,2 vCPUs,8 GiB,$50 monthly,$73 monthly,$14.6 monthly",
            "Linux On Demand cost",
            "n9 0.1 0.02 2 8 0 -",
        ),
        (
            "name;cores;memory;price_monthly_net;price_hourly_gross;price_hourly_net\ncax99;4;8;6,49;0,0124;0,0104",
            "price_hourly_net",
            "cax99 0.0104 - 4 8 0 arm64",
        ),
    ] {
        let list = list(csv);
        assert_eq!(machines(&list), [expected]);
        assert!(list.notes()[0].contains(&format!("column \"{column}\"")), "{:?}", list.notes());
    }
}

#[test]
fn of_many_rows_for_a_type_the_one_for_linux_on_demand_is_used() {
    let aws = list(
        "\"FormatVersion\",\"v1.0\"\n\"Disclaimer\",\"Prices, for information\"\n\"Version\",\"20260601\"\n\
        SKU,TermType,PriceDescription,Unit,PricePerUnit,Instance Type,vCPU,Physical Processor,Memory,Tenancy,\
        Operating System,Pre Installed S/W,CapacityStatus,Instance,Region Code\n\
        A,Reserved,a,Quantity,900,x9.big,64,AWS Graviton9,\"1,024 GiB\",Shared,Linux,NA,Used,,r1\n\
        B,OnDemand,a,Hrs,9.50,x9.big,64,AWS Graviton9,\"1,024 GiB\",Shared,Windows,NA,Used,,r1\n\
        C,OnDemand,a,Hrs,7.10,x9.big,64,AWS Graviton9,\"1,024 GiB\",Dedicated,Linux,NA,Used,,r1\n\
        D,OnDemand,a,Hrs,8.20,x9.big,64,AWS Graviton9,\"1,024 GiB\",Shared,Linux,SQL Web,Used,,r1\n\
        E,OnDemand,a,Hrs,0.00,x9.big,64,AWS Graviton9,\"1,024 GiB\",Shared,Linux,NA,AllocatedCapacityReservation,,r1\n\
        F,OnDemand,a,Hrs,6.50,x9.big,64,AWS Graviton9,\"1,024 GiB\",Shared,Linux,NA,Used,,r1\n\
        G,OnDemand,a disk,GB-Mo,0.08,,,,,,,,,,r1\n",
    );
    assert_eq!(machines(&aws), ["x9.big 6.5 - 64 1024 0 arm64"]);
    assert!(aws.notes()[0].contains("going by TermType, Tenancy, Operating System"), "{:?}", aws.notes());

    let azure = list(
        "retailPrice,unitPrice,armRegionName,productName,skuName,unitOfMeasure,type,armSkuName\n\
        0.02,0.02,r1,Series,D2 Spot,1 Hour,Consumption,Standard_D2_v9\n\
        0.2,0.2,r1,Series Windows,D2,1 Hour,Consumption,Standard_D2_v9\n\
        500,500,r1,Series,D2,1 Hour,Reservation,Standard_D2_v9\n0.1,0.1,r1,Series,D2,1 Hour,Consumption,Standard_D2_v9\n",
    );
    assert_eq!(azure.price("standard_d2_v9"), Ok(Some(0.1)));
}

const REGIONS: &str = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region,AvailabilityZone\n\
    a,,,2.0,8.0,0.3,0.1,small,s1\na,,,2.0,8.0,0.2,0.05,big,b1\na,,,2.0,8.0,0.2,0.07,big,b2\n\
    b,T4,1.0,4.0,16.0,0.5,,big,b1\nc,,,4.0,16.0,,0.1,big,b1\nc,,,4.0,16.0,0.4,,small,s1\n,tpu,1,,,12,4,big,b1\n";

#[test]
fn of_many_regions_the_one_with_the_most_types_is_used_unless_a_group_has_its_own() {
    let list = list(REGIONS);
    assert_eq!(machines(&list), ["a 0.2 0.07 2 8 0 -", "b 0.5 - 4 16 1 -", "c 0.4 - 4 16 0 -"]);

    let folder = tempfile::tempdir().unwrap();
    let groups = "[{name: a}, {name: far, instance_type: a, node: {labels: {topology.kubernetes.io/region: small}}}]";
    let config = format!("prices: {{csv: p.csv}}\npools: [{{name: p, max_nodes: 1, groups: {groups}}}]");
    std::fs::write(folder.path().join("c.yaml"), config).unwrap();
    std::fs::write(folder.path().join("p.csv"), REGIONS).unwrap();
    let config = load_config(&folder.path().join("c.yaml")).unwrap();
    assert_eq!(Vec::from_iter(config.groups().map(|(.., group)| group.price)), [Some(0.2), Some(0.3)]);
    assert!(
        config.notes.iter().any(|note| note.contains("2 regions") && note.contains("in big")),
        "{:?}",
        config.notes
    );
}

#[test]
fn a_type_is_found_under_the_name_that_its_nodes_have() {
    let list = list("API Name,os,price\nD2s v9,linux,0.1\na.b,windows,1\na-b,linux,2\n#old,linux,3\nodd,linux,5K");
    let prices = ["Standard_D2s_v9", "A.B", "a_b", "old"].map(|name| list.price(name).unwrap());
    assert_eq!(prices, [Some(0.1), Some(1.0), None, None]);
    assert!(list.price("odd").unwrap_err().contains(":6: \"5K\" is not a number"));
    assert_eq!(list.notes(), [""; 0]);
}

#[test]
fn allocatable_sizes_are_preferred_to_nominal_ones() {
    let list = list(
        "name,arch,vcpu,memory_mib,max_pods,allocatable_cpu_milli,allocatable_memory_mib,usd_per_hour\n\
        m9,amd64,2,8192,29,1930,7168,0.096",
    );
    assert_eq!((machines(&list), list.machine_types()[0].pods), (vec!["m9 0.096 - 1.93 7 0 amd64".into()], Some(29)));
}
