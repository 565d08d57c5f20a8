"""VM sizes and the retail price feed. The prices are made up."""

import re
from urllib.parse import urlencode

from tests.azure.standin.compute import LOCATION
from tests.azure.standin.web import Response, Server


def sku(name, cpus, memory, restrictions=(), **capabilities):
    capabilities = {"vCPUs": cpus, "MemoryGB": memory, **capabilities}
    return {
        "resourceType": "virtualMachines",
        "name": name,
        "tier": "Standard",
        "size": name.removeprefix("Standard_"),
        "locations": [LOCATION],
        "locationInfo": [{"location": LOCATION, "zones": ["1", "2", "3"]}],
        "capabilities": [{"name": key, "value": str(value)} for key, value in capabilities.items()],
        "restrictions": list(restrictions),
    }


def skus():
    return [
        {"resourceType": "disks", "name": "Premium_LRS", "locations": [LOCATION]},
        sku("Standard_D4s_v5", 4, 16, vCPUsAvailable=4, CpuArchitectureType="x64"),
        sku("Standard_F8s_v2", 8, 16),
        sku("Standard_E2s_v5", 2, 16),
        sku("Standard_DS1_v2", 1, 3.5),
        sku("Standard_B1ls", 1, 0.5),
        sku("Standard_M8-2ms", 8, 218.75, vCPUsAvailable=2),
        sku("Standard_D2ps_v5", 2, 8, CpuArchitectureType="Arm64"),
        sku("Standard_NC6", 6, 56, GPUs=1),
        sku("Standard_NC4as_T4_v3", 4, 28, GPUs=1),
        sku("Standard_NC24ads_A100_v4", 24, 220, GPUs=1),
        sku("Standard_NV6ads_A10_v5", 6, 55, GPUs=0.167),
        sku("Standard_ND96isr_H100_v5", 96, 1900, GPUs=8),
        sku("Standard_ND96isr_MI300X_v5", 96, 1850, GPUs=8),
        sku("Standard_NV4ads_V710_v5", 4, 16),
        sku("Standard_NP10s", 10, 168, GPUs=1),
    ]


def price(size, amount, product="", variant="", **fields):
    return {
        "currencyCode": "USD",
        "retailPrice": amount,
        "armRegionName": LOCATION,
        "effectiveStartDate": "2024-01-01T00:00:00Z",
        "productName": f"Virtual Machines Some Series {product}".strip(),
        "skuName": f"{size.removeprefix('Standard_')} {variant}".strip(),
        "serviceName": "Virtual Machines",
        "unitOfMeasure": "1 Hour",
        "type": "Consumption",
        "armSkuName": size,
        **fields,
    }


class PriceFeed(Server):
    def __init__(self, certificate):
        super().__init__(certificate)
        self.rows = []
        self.endpoint = f"{self.url}/api/retail/prices"

    def handle(self, request):
        wanted = dict(re.findall(r"(\w+) eq '([^']*)'", request.query["$filter"]))
        wanted["type"] = wanted.pop("priceType")
        rows = [row for row in self.rows if wanted.items() <= row.items()]
        skip = int(request.query.get("$skip", 0))
        more = f"{self.endpoint}?{urlencode(request.query | {'$skip': skip + 4})}"
        page = {"Items": rows[skip : skip + 4], "NextPageLink": more if rows[skip + 4 :] else None}
        return Response(200, {"BillingCurrency": "USD", **page})
