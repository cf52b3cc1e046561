openapi: 3.0.3
info:
  title: ebbtide webhook provider
  version: "1"
  description: >-
    What a server implements so that ebbtide can make and destroy its machines. Every call must be safe to repeat, and
    must answer within 20 seconds. Both sides ignore fields that they do not know. Redirects are not followed.
security:
  - bearer: []
  - {}   # with a client certificate
paths:
  /catalogue:
    get:
      operationId: getCatalogue
      description: >-
        Everything that the server can make, for all groups. It is called only if a group has `requirements`. After an
        error, or an answer that breaks a rule below, ebbtide goes on with the last catalogue that it read.
      responses:
        "200":
          description: The whole catalogue.
          content:
            application/json:
              schema:
                type: object
                required: [offerings]
                properties:
                  offerings:
                    type: array
                    description: Each offering once, and at least one with a price.
                    items: {$ref: "#/components/schemas/CatalogueEntry"}
                  commitments: {type: array, items: {$ref: "#/components/schemas/Commitment"}}
        default: {$ref: "#/components/responses/Problem"}
  /groups/{group}/machines:
    parameters:
      - $ref: "#/components/parameters/group"
    get:
      operationId: listMachines
      description: >-
        Every machine of the group, from the moment that its PUT was accepted until it is gone. A server that cannot
        list them all must answer with an error.
      responses:
        "200":
          description: The whole group.
          content:
            application/json:
              schema:
                type: object
                required: [machines]
                properties:
                  machines: {type: array, items: {$ref: "#/components/schemas/Machine"}}
                  max: {type: integer, minimum: 0, description: The most machines that the group can have.}
        default: {$ref: "#/components/responses/Problem"}
  /groups/{group}/machines/{name}:
    parameters:
      - $ref: "#/components/parameters/group"
      - name: name
        in: path
        required: true
        description: A DNS label. It must become the machine's hostname, unless the list names its Node in another way.
        schema: {type: string, maxLength: 63, pattern: "^[a-z0-9]([a-z0-9-]*[a-z0-9])?$"}
    put:
      operationId: createMachine
      description: >-
        Makes the machine if it does not exist, and finishes it if it is half made. It need not wait for that. A machine
        that exists keeps its offering, even if the repeat names another.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Order"}
      responses:
        2XX: {description: The machine is listed from now on. The body is ignored.}
        "409": {description: The name belongs to another owner.}
        "507": {description: There is no capacity or no quota. ebbtide tries another offering or group.}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: deleteMachine
      description: ebbtide calls it again until the list shows the machine as deleting, or not at all.
      responses:
        2XX: {description: The machine is gone or going. The body is ignored.}
        "404": {description: There is no such machine.}
        default: {$ref: "#/components/responses/Problem"}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
  parameters:
    group:
      name: group
      in: path
      required: true
      description: The group's `id` in ebbtide's config.
      schema: {type: string, maxLength: 63, pattern: "^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$"}
  responses:
    Problem:
      description: 408, 429 and 5xx are tried again. Any other status waits for someone to mend it.
      content:
        application/json:
          schema:
            type: object
            properties:
              message: {type: string, description: It is logged.}
  schemas:
    Offering:
      type: object
      required: [instance_type, zone]
      properties:
        instance_type: {type: string, description: The node's label node.kubernetes.io/instance-type.}
        zone: {type: string, description: The node's label topology.kubernetes.io/zone.}
        capacity_type: {type: string, enum: [on-demand, spot], default: on-demand}
    CatalogueEntry:
      allOf:
        - $ref: "#/components/schemas/Offering"
        - type: object
          required: [allocatable]
          properties:
            price: {type: number, description: "For an hour. Without one above zero, the offering is never bought."}
            available:
              type: boolean
              default: true
              description: False while an order would fail. Keep an offering listed for as long as it has machines.
            architecture: {type: string, default: amd64, description: The node's label kubernetes.io/arch.}
            allocatable:
              type: object
              description: Kubernetes quantities. Err on the low side. `pods` is 110 unless it is given.
              required: [cpu, memory]
              additionalProperties: {oneOf: [{type: string}, {type: number}]}
            labels: {type: object, additionalProperties: {type: string}, description: More labels of the node.}
            taints: {type: array, items: {$ref: "#/components/schemas/Taint"}}
            volume_limits:
              type: object
              additionalProperties: {type: integer}
              description: How many volumes each CSI driver can attach.
    Commitment:
      type: object
      description: On-demand capacity that is paid for already. It has exactly one of `count` and `list_price`.
      required: [name]
      properties:
        name: {type: string}
        covers: {type: string, description: "The node labels of the machines that it pays for, in kubectl's syntax. The default is any."}
        count: {type: integer, minimum: 0, description: How many machines it pays for.}
        list_price: {type: number, minimum: 0, description: What the machines that it pays for would cost an hour.}
        marginal_share: {type: number, minimum: 0, maximum: 1, default: 0, description: The share of a machine's price that is still due.}
    Taint:
      type: object
      required: [key, value, effect]
      properties:
        key: {type: string}
        value: {type: string}
        effect: {type: string, enum: [NoSchedule, PreferNoSchedule, NoExecute]}
    Order:
      type: object
      required: [owner, pool, labels, taints]
      properties:
        owner: {type: string, description: "Store it, and list it with the machine."}
        pool: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        taints: {type: array, items: {$ref: "#/components/schemas/Taint"}}
        offering:
          allOf: [{$ref: "#/components/schemas/Offering"}]
          description: Present if the group has `requirements`. Store it, and list it with the machine.
        size:
          type: object
          description: Present if the group has a `size`.
          required: [cpus, memory_bytes, disk_bytes]
          properties:
            cpus: {type: integer}
            memory_bytes: {type: integer, format: int64}
            disk_bytes: {type: integer, format: int64}
        user_data: {type: string, description: Present if the provider has `user_data`. It holds secrets.}
    Machine:
      type: object
      required: [name, state]
      properties:
        name: {type: string}
        owner: {type: string, description: As it was ordered. ebbtide touches only machines with its own.}
        state:
          type: string
          enum: [starting, running, deleting, failed, sold-out]
          description: "`deleting` means beyond recall. A machine that is `failed` or `sold-out` gets a DELETE."
        message: {type: string, description: Why it failed.}
        offering:
          allOf: [{$ref: "#/components/schemas/Offering"}]
          description: As it was ordered.
        drifted: {type: boolean, description: "A new machine would have another image, so its node is replaced in a paced migration."}
        created: {type: string, format: date-time}
        provider_id: {type: string, description: What its Node's spec.providerID will be.}
        node_name: {type: string, description: "Its Node's name, if that is not its own."}
        system_uuid: {type: string, description: Its SMBIOS UUID.}
        interrupted: {type: boolean, description: "The platform is about to take it, so its node is replaced and drained at once, whatever is pinned there."}
        at_risk: {type: boolean, description: "The platform may take it, so its node is replaced at the usual pace, unless it is pinned."}
