BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE cost_kinds (
	id INTEGER NOT NULL, 
	ops TEXT NOT NULL, 
	dtypes TEXT NOT NULL, 
	backend TEXT NOT NULL, 
	backend_version TEXT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	threads INTEGER NOT NULL, 
	precision TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	source TEXT NOT NULL, 
	CONSTRAINT pk_cost_kinds PRIMARY KEY (id)
);
INSERT INTO "cost_kinds" VALUES(1080442072127341549,'','','example','1','5148ad1a0380e8ea',1,'fp32','ok','reported');
INSERT INTO "cost_kinds" VALUES(5156815145574221910,'Relu','float32','onnxruntime','1.32.0','f0099cdaf7e66978',1,'fp32','ok','measured');
INSERT INTO "cost_kinds" VALUES(7079107621307307559,'','','example','1','3f4b949696092741',1,'fp32','ok','reported');
INSERT INTO "cost_kinds" VALUES(7741041423130577274,'MatMul','float32','c','3afda357e441+18ee11c6','f0099cdaf7e66978',1,'fp32','ok','measured');
INSERT INTO "cost_kinds" VALUES(8963161112405037477,'MatMul+Relu','float32','onnxruntime','1.32.0','f0099cdaf7e66978',1,'fp32','ok','measured');
CREATE TABLE cost_stamps (
	prefix TEXT NOT NULL, 
	serial BIGINT NOT NULL, 
	stamp TEXT NOT NULL, 
	CONSTRAINT pk_cost_stamps PRIMARY KEY (prefix)
);
INSERT INTO "cost_stamps" VALUES('d62',6,'66b9cb1bcf6c9ebc');
INSERT INTO "cost_stamps" VALUES('ba6',6,'66b9cb1bcf6c9ebc');
INSERT INTO "cost_stamps" VALUES('d25',6,'66b9cb1bcf6c9ebc');
INSERT INTO "cost_stamps" VALUES('000',6,'66b9cb1bcf6c9ebc');
INSERT INTO "cost_stamps" VALUES('111',6,'66b9cb1bcf6c9ebc');
CREATE TABLE costs (
	id INTEGER NOT NULL, 
	"key" TEXT NOT NULL, 
	schedule TEXT NOT NULL, 
	graph_id TEXT NOT NULL, 
	outcome TEXT NOT NULL, 
	cost_ns BIGINT, 
	spread_ns BIGINT, 
	tolerance DOUBLE NOT NULL, 
	samples INTEGER NOT NULL, 
	detail TEXT NOT NULL, 
	backend TEXT NOT NULL, 
	backend_version TEXT NOT NULL, 
	ops TEXT NOT NULL, 
	signature TEXT NOT NULL, 
	family TEXT NOT NULL, 
	shapes TEXT NOT NULL, 
	flops BIGINT NOT NULL, 
	traffic_bytes BIGINT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	threads INTEGER NOT NULL, 
	precision TEXT NOT NULL, 
	source TEXT NOT NULL, 
	job_id TEXT, 
	created_ms BIGINT NOT NULL, 
	expires_ms BIGINT, 
	kind BIGINT NOT NULL, 
	shape_bits BIGINT NOT NULL, 
	elements BIGINT NOT NULL, 
	CONSTRAINT pk_costs PRIMARY KEY (id), 
	CONSTRAINT uq_costs_key_schedule_graph_id UNIQUE ("key", schedule, graph_id)
);
INSERT INTO "costs" VALUES(1,'d6259083468b18154f7c64c035288368b9ba70751c6a81b54b91c337a9ace893','{}','','ok',7231,3676,0.0001,31,'','onnxruntime','1.32.0','MatMul+Relu','float32[2,8] -> float32[2,4]','1e6c22c8135e7af8','[[2,8],[8,4],[2,4]]',128,224,'f0099cdaf7e66978',1,'fp32','measured','05a74c2981244e5092d8696d2893c5bb',1798228553831,NULL,8963161112405037477,1468332085491550212,56);
INSERT INTO "costs" VALUES(2,'ba65355fa580dd5f5aead3de0b9b62e9f4616192410af1d4ffb075a15a5a473f','{}','','ok',5859,861,0.0001,31,'','onnxruntime','1.32.0','Relu','float32[2,4] -> float32[2,4]','fc3437fd2c30a61f','[[2,4],[2,4]]',0,64,'f0099cdaf7e66978',1,'fp32','measured','05a74c2981244e5092d8696d2893c5bb',1798228553847,NULL,5156815145574221910,1161946296047650816,16);
INSERT INTO "costs" VALUES(3,'d2568db2de7f4d3cb12d8ba86ced6fee90adb681a4409af50fc316b9422e45e6','{"block_kb":256,"rows":2,"vectors":1}','','ok',30,10,0.0001,31,'','c','3afda357e441+18ee11c6','MatMul','float32[2,8] -> float32[2,4]','e1fefef6aee3d972','[[2,8],[8,4],[2,4]]',128,224,'f0099cdaf7e66978',1,'fp32','measured','05a74c2981244e5092d8696d2893c5bb',1798228553860,NULL,7741041423130577274,1468332085491550212,56);
INSERT INTO "costs" VALUES(4,'0000000000000000000000000000000000000000000000000000000000000000','null','','ok',1500,NULL,0.0,0,'','example','1','','','','[]',0,0,'3f4b949696092741',1,'fp32','reported',NULL,1798228554722,NULL,7079107621307307559,0,0);
CREATE TABLE devices (
	fingerprint TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	model TEXT NOT NULL, 
	isa TEXT NOT NULL, 
	details TEXT NOT NULL, 
	CONSTRAINT pk_devices PRIMARY KEY (fingerprint)
);
INSERT INTO "devices" VALUES('f0099cdaf7e66978','cpu','AMD EPYC','avx512','{"machine":"x86_64","system":"Linux"}');
INSERT INTO "devices" VALUES('3f4b949696092741','cpu','Example','avx2','{}');
INSERT INTO "devices" VALUES('5148ad1a0380e8ea','cpu','Withdrawn','avx2','{}');
CREATE TABLE graphs (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	model TEXT NOT NULL, 
	weights TEXT NOT NULL, 
	size BIGINT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_graphs PRIMARY KEY (id)
);
INSERT INTO "graphs" VALUES('cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','model.onnx','0cd081baf6bed15a320b53ef58049a9b4132881d24a08d76b1b5c48bee7fb771','{}',248,1798228552983);
CREATE TABLE job_events (
	id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	event TEXT NOT NULL, 
	data TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_job_events PRIMARY KEY (id), 
	CONSTRAINT fk_job_events_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "job_events" VALUES(1,'05a74c2981244e5092d8696d2893c5bb','state','{"state":"queued"}',1798228553020);
INSERT INTO "job_events" VALUES(2,'05a74c2981244e5092d8696d2893c5bb','state','{"state":"running"}',1798228553095);
INSERT INTO "job_events" VALUES(3,'05a74c2981244e5092d8696d2893c5bb','progress','{"stage":"prepare","message":"importing the model and running the reference","done":null,"total":null,"best_us":null}',1798228553493);
INSERT INTO "job_events" VALUES(4,'05a74c2981244e5092d8696d2893c5bb','progress','{"stage":"prepare","message":"enumerating candidates for 2 nodes","done":null,"total":null,"best_us":null}',1798228553583);
INSERT INTO "job_events" VALUES(5,'05a74c2981244e5092d8696d2893c5bb','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":1,"total":3,"best_us":null}',1798228553834);
INSERT INTO "job_events" VALUES(6,'05a74c2981244e5092d8696d2893c5bb','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":2,"total":3,"best_us":null}',1798228553848);
INSERT INTO "job_events" VALUES(7,'05a74c2981244e5092d8696d2893c5bb','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":3,"total":3,"best_us":null}',1798228553862);
INSERT INTO "job_events" VALUES(8,'05a74c2981244e5092d8696d2893c5bb','progress','{"stage":"search","message":"searching for the cheapest partitions and layouts","done":null,"total":null,"best_us":null}',1798228553870);
INSERT INTO "job_events" VALUES(9,'05a74c2981244e5092d8696d2893c5bb','progress','{"stage":"race","message":"checking onnxruntime on the whole model","done":null,"total":null,"best_us":5.889}',1798228553888);
INSERT INTO "job_events" VALUES(10,'05a74c2981244e5092d8696d2893c5bb','progress','{"stage":"race","message":"checking and profiling whole plans","done":null,"total":null,"best_us":5.889}',1798228553939);
INSERT INTO "job_events" VALUES(11,'05a74c2981244e5092d8696d2893c5bb','progress','{"stage":"race","message":"racing the plan against the baselines","done":null,"total":null,"best_us":5.889}',1798228554001);
INSERT INTO "job_events" VALUES(12,'05a74c2981244e5092d8696d2893c5bb','state','{"state":"succeeded"}',1798228554078);
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	idempotency_key TEXT, 
	graph_id TEXT NOT NULL, 
	options TEXT NOT NULL, 
	state TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	needs TEXT NOT NULL, 
	device_kind TEXT, 
	device_model TEXT, 
	device_fingerprint TEXT, 
	profile TEXT, 
	checkpoint TEXT, 
	next_task TEXT, 
	measuring_ns BIGINT NOT NULL, 
	worked_ns BIGINT NOT NULL, 
	progress TEXT, 
	result TEXT, 
	latency_ns BIGINT, 
	speedup DOUBLE, 
	measured INTEGER, 
	cached INTEGER, 
	setup TEXT, 
	"plan" TEXT, 
	explanation TEXT, 
	error TEXT, 
	bad_input BOOLEAN NOT NULL, 
	created_ms BIGINT NOT NULL, 
	started_ms BIGINT, 
	finished_ms BIGINT, 
	CONSTRAINT pk_jobs PRIMARY KEY (number), 
	CONSTRAINT fk_jobs_graph_id FOREIGN KEY(graph_id) REFERENCES graphs (id), 
	CONSTRAINT uq_jobs_id UNIQUE (id), 
	CONSTRAINT uq_jobs_idempotency_key UNIQUE (idempotency_key)
);
INSERT INTO "jobs" VALUES(1,'05a74c2981244e5092d8696d2893c5bb','90929f7653ac4ff3bbe29ebdf40de77a','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','{"dims":{},"inputs":null,"device":null,"device_model":null,"threads":1,"precision":null,"tolerance":null,"budget":null,"backends":["c","onnxruntime"],"specs":[],"pins":{"dense":"c","act":"onnxruntime"},"excludes":{},"fresh":false,"layouts":{},"mesh":null,"placements":{},"memory_limit":null,"links":{}}','succeeded','private-7eff15a77058400180a082ef366c3994','{"backends":["c","onnxruntime","c","onnxruntime"],"model":null}','cpu','AMD EPYC','f0099cdaf7e66978','cb04d52c557eb1b7',NULL,NULL,203857367,764348939,'{"stage":"race","message":"racing the plan against the baselines","done":null,"total":null,"best_us":5.889}','{"latency_us":9.128500011001961,"spread_us":0.47100000699629163,"predicted_us":5.998999963695533,"predicted_source":"measured","sharding":null,"baselines":{"onnxruntime":8.097000005591326},"baseline_spreads_us":{"onnxruntime":0.3877500205362594},"max_error":0.0,"tolerance":0.0001,"candidates":3,"measured":3,"cached":0,"unmeasured":0,"outcomes":{"ok":3},"partitions":[{"backend":"c","rule_name":"c.MatMul","nodes":["dense"],"cost_us":0.04,"alone_us":0.03,"cost_key":"d2568db2de7f4d3cb12d8ba86ced6fee90adb681a4409af50fc316b9422e45e6","cost_source":"measured","schedule":{"block_kb":256,"rows":2,"vectors":1}},{"backend":"onnxruntime","rule_name":"onnxruntime.Relu","nodes":["act"],"cost_us":5.958999963695533,"alone_us":5.859,"cost_key":"ba65355fa580dd5f5aead3de0b9b62e9f4616192410af1d4ffb075a15a5a473f","cost_source":"measured","schedule":{}}],"conversions":[],"layouts":{},"device":{"kind":"cpu","model":"AMD EPYC","isa":"avx512","details":{"machine":"x86_64","system":"Linux"},"index":0,"cores":2},"backend_versions":{"c":"3afda357e441+18ee11c6","onnxruntime":"1.32.0"},"threads":1,"precision":"fp32","dims":{},"sizes":[],"raced":true,"budget_exhausted":false,"notes":["onnxruntime could not be the plan: a pin gives ''dense'' to c.","Passing over onnxruntime costs 1.0 us a run."]}',9129,8.87002245257442312187e-01,3,0,'{"spread_us":0.47100000699629163,"device":{"kind":"cpu","model":"AMD EPYC","isa":"avx512","details":{"machine":"x86_64","system":"Linux"},"index":0,"cores":2},"backend_versions":{"c":"3afda357e441+18ee11c6","onnxruntime":"1.32.0"},"threads":1,"precision":"fp32","dims":{},"raced":true}','7072e02491b13900b215f6f38a1038827058ece13fe4d0e8e718af86918ca86e','29fa888af1f417dc538b7696ab68196641880b4fc4897efc31dbe8778e10cc9b',NULL,0,1798228553019,1798228553094,1798228554078);
CREATE TABLE layouts (
	id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	graph_id TEXT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	tensor TEXT NOT NULL, 
	shape TEXT NOT NULL, 
	axis_order TEXT NOT NULL, 
	layout TEXT NOT NULL, 
	mesh TEXT, 
	placement TEXT, 
	CONSTRAINT pk_layouts PRIMARY KEY (id), 
	CONSTRAINT fk_layouts_graph_id FOREIGN KEY(graph_id) REFERENCES graphs (id), 
	CONSTRAINT fk_layouts_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "layouts" VALUES(1,'05a74c2981244e5092d8696d2893c5bb','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','f0099cdaf7e66978','x','[2,8]','[0,1]','row_major',NULL,NULL);
INSERT INTO "layouts" VALUES(2,'05a74c2981244e5092d8696d2893c5bb','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','f0099cdaf7e66978','h','[2,4]','[0,1]','row_major',NULL,NULL);
INSERT INTO "layouts" VALUES(3,'05a74c2981244e5092d8696d2893c5bb','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','f0099cdaf7e66978','y','[2,4]','[0,1]','row_major',NULL,NULL);
CREATE TABLE reservations (
	"key" TEXT NOT NULL, 
	worker_id TEXT NOT NULL, 
	due_ms BIGINT NOT NULL, 
	CONSTRAINT pk_reservations PRIMARY KEY ("key")
);
CREATE TABLE specs (
	id INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	version INTEGER NOT NULL, 
	spec TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_specs PRIMARY KEY (id), 
	CONSTRAINT uq_specs_name_version UNIQUE (name, version)
);
INSERT INTO "specs" VALUES(1,'example',1,'{"name":"example","rule":{"rule":"pattern","name":"","pattern":"Relu(_)","where":[]},"external":false}',1798228554717);
CREATE TABLE tasks (
	id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	payload TEXT, 
	state TEXT NOT NULL, 
	attempt INTEGER NOT NULL, 
	losses INTEGER NOT NULL, 
	resends INTEGER NOT NULL, 
	worker_id TEXT, 
	awaited_key TEXT, 
	queued_ms BIGINT NOT NULL, 
	due_ms BIGINT NOT NULL, 
	CONSTRAINT pk_tasks PRIMARY KEY (id), 
	CONSTRAINT fk_tasks_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "tasks" VALUES(1,'05a74c2981244e5092d8696d2893c5bb','prepare',NULL,'done',1,0,0,'9f9b4acab6f146709b3198a7453b5d3d',NULL,1798228553029,1798228573088);
INSERT INTO "tasks" VALUES(2,'05a74c2981244e5092d8696d2893c5bb','measure',NULL,'done',1,0,0,'9f9b4acab6f146709b3198a7453b5d3d',NULL,1798228553643,1798228573654);
INSERT INTO "tasks" VALUES(3,'05a74c2981244e5092d8696d2893c5bb','search',NULL,'done',1,0,0,'9f9b4acab6f146709b3198a7453b5d3d',NULL,1798228553864,1798228573869);
INSERT INTO "tasks" VALUES(4,'05a74c2981244e5092d8696d2893c5bb','race',NULL,'done',1,0,0,'9f9b4acab6f146709b3198a7453b5d3d',NULL,1798228553880,1798228573883);
CREATE TABLE tokens (
	id TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	role TEXT NOT NULL, 
	name TEXT NOT NULL, 
	requests_per_minute INTEGER NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_tokens PRIMARY KEY (id), 
	CONSTRAINT uq_tokens_digest UNIQUE (digest)
);
INSERT INTO "tokens" VALUES('138f05737c60','ca71eac798add73bb2375da2d95a413c00d2e1816c7a1505079f12fa51479eeb','read','example',60000,1798228554719);
CREATE TABLE verdicts (
	"key" TEXT NOT NULL, 
	verdict TEXT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	job_id TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_verdicts PRIMARY KEY ("key")
);
INSERT INTO "verdicts" VALUES('6068ac2afc0ef53841c0fa539b35aadb49fcf8efe42dbd51c085171db7ea227e','{"winner":{"partitions":[{"proposal":{"kind":"partition","backend":"c","rule_name":"c.MatMul","nodes":[0],"layouts":[null,null],"key":"d2568db2de7f4d3cb12d8ba86ced6fee90adb681a4409af50fc316b9422e45e6","tensor":""},"schedule":{"block_kb":256,"rows":2,"vectors":1},"cost_us":0.03,"measured":true},{"proposal":{"kind":"partition","backend":"onnxruntime","rule_name":"onnxruntime.Relu","nodes":[1],"layouts":[null,null],"key":"ba65355fa580dd5f5aead3de0b9b62e9f4616192410af1d4ffb075a15a5a473f","tensor":""},"schedule":{},"cost_us":5.859,"measured":true}],"conversions":[],"orders":[],"in_place":false,"side_by_side":false},"timing":{"median_us":9.128500011001961,"spread_us":0.47100000699629163,"samples":210,"disturbed":false},"in_context_us":{"d2568db2de7f4d3cb12d8ba86ced6fee90adb681a4409af50fc316b9422e45e6":0.04,"ba65355fa580dd5f5aead3de0b9b62e9f4616192410af1d4ffb075a15a5a473f":5.958999963695533},"baselines":{"onnxruntime":{"median_us":8.097000005591326,"spread_us":0.3877500205362594,"samples":210,"disturbed":false}},"candidates":3,"outcomes":{"ok":3},"merged":[],"graph_id":"cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670","notes":["onnxruntime could not be the plan: a pin gives ''dense'' to c.","Passing over onnxruntime costs 1.0 us a run."]}','f0099cdaf7e66978','05a74c2981244e5092d8696d2893c5bb',1798228554077);
CREATE TABLE withdrawals (
	subject TEXT NOT NULL, 
	until_ms BIGINT NOT NULL, 
	CONSTRAINT pk_withdrawals PRIMARY KEY (subject)
);
INSERT INTO "withdrawals" VALUES('5148ad1a0380e8ea',1798228554726);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	pool TEXT NOT NULL, 
	host TEXT NOT NULL, 
	pid INTEGER NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	profile TEXT NOT NULL, 
	offer TEXT NOT NULL, 
	fault TEXT, 
	retired BOOLEAN NOT NULL, 
	started_ms BIGINT NOT NULL, 
	seen_ms BIGINT NOT NULL, 
	CONSTRAINT pk_workers PRIMARY KEY (id), 
	CONSTRAINT fk_workers_device_fingerprint FOREIGN KEY(device_fingerprint) REFERENCES devices (fingerprint)
);
INSERT INTO "workers" VALUES('9f9b4acab6f146709b3198a7453b5d3d','private-7eff15a77058400180a082ef366c3994','example',14756,'f0099cdaf7e66978','cb04d52c557eb1b7','{"device":{"kind":"cpu","model":"AMD EPYC","isa":"avx512","details":{"machine":"x86_64","system":"Linux"},"index":0,"cores":2},"backends":[{"name":"c","version":"3afda357e441+18ee11c6","unavailable":null},{"name":"cublas","version":null,"unavailable":"runs only on cuda devices"},{"name":"cudnn","version":null,"unavailable":"runs only on cuda devices"},{"name":"cupy","version":null,"unavailable":"runs only on cuda devices"},{"name":"onnxruntime","version":"1.32.0","unavailable":null},{"name":"openvino","version":"2026.5.1","unavailable":null}],"cuda_unavailable":"no GPU can be used: the NVIDIA driver is missing, or too old for CUDA 13; install release 580 or later, or use --device cpu"}',NULL,1,1798228552557,1798228554399);
CREATE INDEX ix_jobs_graph_id_number ON jobs (graph_id, number);
CREATE INDEX ix_jobs_state_number ON jobs (state, number);
CREATE INDEX ix_tasks_job_id_state ON tasks (job_id, state);
CREATE INDEX ix_tasks_state_due_ms ON tasks (state, due_ms);
CREATE INDEX ix_job_events_job_id_id ON job_events (job_id, id);
CREATE INDEX ix_costs_key_source_cost_ns_outcome ON costs ("key", source, cost_ns, outcome);
CREATE INDEX ix_costs_id_kind_shape_bits ON costs (id, kind, shape_bits);
CREATE INDEX ix_costs_kind_elements ON costs (kind, elements);
CREATE INDEX ix_costs_family_device_fingerprint_id ON costs (family, device_fingerprint, id);
CREATE INDEX ix_costs_job_id ON costs (job_id);
CREATE INDEX ix_cost_stamps_serial ON cost_stamps (serial);
CREATE INDEX ix_layouts_graph_id ON layouts (graph_id);
CREATE INDEX ix_layouts_job_id ON layouts (job_id);
COMMIT;
