BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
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
INSERT INTO "cost_stamps" VALUES('d62',6,'2c9719f2ad0c9aac');
INSERT INTO "cost_stamps" VALUES('ba6',6,'2c9719f2ad0c9aac');
INSERT INTO "cost_stamps" VALUES('d25',6,'2c9719f2ad0c9aac');
INSERT INTO "cost_stamps" VALUES('000',6,'2c9719f2ad0c9aac');
INSERT INTO "cost_stamps" VALUES('111',6,'2c9719f2ad0c9aac');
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
INSERT INTO "costs" VALUES(1,'d6259083468b18154f7c64c035288368b9ba70751c6a81b54b91c337a9ace893','{}','','ok',8642,1693,0.0001,31,'','onnxruntime','1.32.0','MatMul+Relu','float32[2,8] -> float32[2,4]','1e6c22c8135e7af8','[[2,8],[8,4],[2,4]]',128,224,'f0099cdaf7e66978',1,'fp32','measured','6da0dbd4a51143e09731e922cc1bf82f',1798226578084,NULL,8963161112405037477,1468332085491550212,56);
INSERT INTO "costs" VALUES(2,'ba65355fa580dd5f5aead3de0b9b62e9f4616192410af1d4ffb075a15a5a473f','{}','','ok',7651,676,0.0001,31,'','onnxruntime','1.32.0','Relu','float32[2,4] -> float32[2,4]','fc3437fd2c30a61f','[[2,4],[2,4]]',0,64,'f0099cdaf7e66978',1,'fp32','measured','6da0dbd4a51143e09731e922cc1bf82f',1798226578117,NULL,5156815145574221910,1161946296047650816,16);
INSERT INTO "costs" VALUES(3,'d2568db2de7f4d3cb12d8ba86ced6fee90adb681a4409af50fc316b9422e45e6','{"block_kb":256,"rows":2,"vectors":1}','','ok',40,1,0.0001,31,'','c','3afda357e441+18ee11c6','MatMul','float32[2,8] -> float32[2,4]','e1fefef6aee3d972','[[2,8],[8,4],[2,4]]',128,224,'f0099cdaf7e66978',1,'fp32','measured','6da0dbd4a51143e09731e922cc1bf82f',1798226578375,NULL,7741041423130577274,1468332085491550212,56);
INSERT INTO "costs" VALUES(4,'0000000000000000000000000000000000000000000000000000000000000000','null','','ok',1500,NULL,0.0,0,'','example','1','','','','[]',0,0,'3f4b949696092741',1,'fp32','reported',NULL,1798226579713,NULL,7079107621307307559,0,0);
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
INSERT INTO "graphs" VALUES('cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','model.onnx','0cd081baf6bed15a320b53ef58049a9b4132881d24a08d76b1b5c48bee7fb771','{}',248,1798226576485);
CREATE TABLE job_events (
	id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	event TEXT NOT NULL, 
	data TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_job_events PRIMARY KEY (id), 
	CONSTRAINT fk_job_events_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "job_events" VALUES(1,'6da0dbd4a51143e09731e922cc1bf82f','state','{"state":"queued"}',1798226576568);
INSERT INTO "job_events" VALUES(2,'6da0dbd4a51143e09731e922cc1bf82f','state','{"state":"running"}',1798226576662);
INSERT INTO "job_events" VALUES(3,'6da0dbd4a51143e09731e922cc1bf82f','progress','{"stage":"prepare","message":"importing the model and running the reference","done":null,"total":null,"best_us":null}',1798226576678);
INSERT INTO "job_events" VALUES(4,'6da0dbd4a51143e09731e922cc1bf82f','progress','{"stage":"prepare","message":"enumerating candidates for 2 nodes","done":null,"total":null,"best_us":null}',1798226577373);
INSERT INTO "job_events" VALUES(5,'6da0dbd4a51143e09731e922cc1bf82f','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":1,"total":3,"best_us":null}',1798226578093);
INSERT INTO "job_events" VALUES(6,'6da0dbd4a51143e09731e922cc1bf82f','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":2,"total":3,"best_us":null}',1798226578120);
INSERT INTO "job_events" VALUES(7,'6da0dbd4a51143e09731e922cc1bf82f','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":3,"total":3,"best_us":null}',1798226578376);
INSERT INTO "job_events" VALUES(8,'6da0dbd4a51143e09731e922cc1bf82f','progress','{"stage":"search","message":"searching for the cheapest partitions and layouts","done":null,"total":null,"best_us":null}',1798226578392);
INSERT INTO "job_events" VALUES(9,'6da0dbd4a51143e09731e922cc1bf82f','progress','{"stage":"race","message":"checking onnxruntime on the whole model","done":null,"total":null,"best_us":7.691}',1798226578425);
INSERT INTO "job_events" VALUES(10,'6da0dbd4a51143e09731e922cc1bf82f','progress','{"stage":"race","message":"checking and profiling whole plans","done":null,"total":null,"best_us":7.691}',1798226578488);
INSERT INTO "job_events" VALUES(11,'6da0dbd4a51143e09731e922cc1bf82f','progress','{"stage":"race","message":"racing the plan against the baselines","done":null,"total":null,"best_us":7.691}',1798226578542);
INSERT INTO "job_events" VALUES(12,'6da0dbd4a51143e09731e922cc1bf82f','state','{"state":"succeeded"}',1798226578633);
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
INSERT INTO "jobs" VALUES(1,'6da0dbd4a51143e09731e922cc1bf82f','4923684b961948e79b7500687d6ed13e','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','{"dims":{},"inputs":null,"device":null,"device_model":null,"threads":1,"precision":null,"tolerance":null,"budget":null,"backends":["c","onnxruntime"],"specs":[],"pins":{"dense":"c","act":"onnxruntime"},"excludes":{},"fresh":false,"layouts":{},"mesh":null,"placements":{},"memory_limit":null,"links":{}}','succeeded','private-2a490cd36b6541b0b9a32c77136efc00','{"backends":["c","onnxruntime","c","onnxruntime"],"model":null}','cpu','AMD EPYC','f0099cdaf7e66978','cb04d52c557eb1b7',NULL,NULL,778469718,1702359871,'{"stage":"race","message":"racing the plan against the baselines","done":null,"total":null,"best_us":7.691}','{"latency_us":11.992999816357042,"spread_us":0.42625003970897524,"predicted_us":9.453000149177388,"predicted_source":"measured","sharding":null,"baselines":{"onnxruntime":10.476000170456246},"baseline_spreads_us":{"onnxruntime":0.27075031994172605},"max_error":0.0,"tolerance":0.0001,"candidates":3,"measured":3,"cached":0,"unmeasured":0,"outcomes":{"ok":3},"partitions":[{"backend":"c","rule_name":"c.MatMul","nodes":["dense"],"cost_us":0.05,"alone_us":0.04,"cost_key":"d2568db2de7f4d3cb12d8ba86ced6fee90adb681a4409af50fc316b9422e45e6","cost_source":"measured","schedule":{"block_kb":256,"rows":2,"vectors":1}},{"backend":"onnxruntime","rule_name":"onnxruntime.Relu","nodes":["act"],"cost_us":9.403000149177387,"alone_us":7.651,"cost_key":"ba65355fa580dd5f5aead3de0b9b62e9f4616192410af1d4ffb075a15a5a473f","cost_source":"measured","schedule":{}}],"conversions":[],"layouts":{},"device":{"kind":"cpu","model":"AMD EPYC","isa":"avx512","details":{"machine":"x86_64","system":"Linux"},"index":0,"cores":2},"backend_versions":{"c":"3afda357e441+18ee11c6","onnxruntime":"1.32.0"},"threads":1,"precision":"fp32","dims":{},"sizes":[],"raced":true,"budget_exhausted":false,"notes":["onnxruntime could not be the plan: a pin gives ''dense'' to c.","Passing over onnxruntime costs 1.5 us a run."]}',11993,8.73509574824491652478e-01,3,0,'{"spread_us":0.42625003970897524,"device":{"kind":"cpu","model":"AMD EPYC","isa":"avx512","details":{"machine":"x86_64","system":"Linux"},"index":0,"cores":2},"backend_versions":{"c":"3afda357e441+18ee11c6","onnxruntime":"1.32.0"},"threads":1,"precision":"fp32","dims":{},"raced":true}','98528a393e2fad2c99d1d897bbd46b8e1bfe3a4d32eac372489356f65d9a6bfd','165d67267c18a15ebdec9902ecb6a436f8f9a598f2b105af036b69c5dbb6e300',NULL,0,1798226576566,1798226576659,1798226578632);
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
INSERT INTO "layouts" VALUES(1,'6da0dbd4a51143e09731e922cc1bf82f','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','f0099cdaf7e66978','x','[2,8]','[0,1]','row_major',NULL,NULL);
INSERT INTO "layouts" VALUES(2,'6da0dbd4a51143e09731e922cc1bf82f','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','f0099cdaf7e66978','h','[2,4]','[0,1]','row_major',NULL,NULL);
INSERT INTO "layouts" VALUES(3,'6da0dbd4a51143e09731e922cc1bf82f','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','f0099cdaf7e66978','y','[2,4]','[0,1]','row_major',NULL,NULL);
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
INSERT INTO "specs" VALUES(1,'example',1,'{"name":"example","rule":{"rule":"pattern","name":"","pattern":"Relu(_)","where":[]},"external":false}',1798226579695);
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
INSERT INTO "tasks" VALUES(1,'6da0dbd4a51143e09731e922cc1bf82f','prepare',NULL,'done',1,0,0,'a3ae7435d56c43f79b7b1fd3b10190d2',NULL,1798226576581,1798226596651);
INSERT INTO "tasks" VALUES(2,'6da0dbd4a51143e09731e922cc1bf82f','measure',NULL,'done',1,0,0,'a3ae7435d56c43f79b7b1fd3b10190d2',NULL,1798226577555,1798226597587);
INSERT INTO "tasks" VALUES(3,'6da0dbd4a51143e09731e922cc1bf82f','search',NULL,'done',1,0,0,'a3ae7435d56c43f79b7b1fd3b10190d2',NULL,1798226578383,1798226598391);
INSERT INTO "tasks" VALUES(4,'6da0dbd4a51143e09731e922cc1bf82f','race',NULL,'done',1,0,0,'a3ae7435d56c43f79b7b1fd3b10190d2',NULL,1798226578411,1798226598418);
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
INSERT INTO "tokens" VALUES('be0d848d485e','66784f3f16ad5984dc59c41cd1b11ffc1d4b743514038c87665350fa3a629828','read','example',60000,1798226579707);
CREATE TABLE verdicts (
	"key" TEXT NOT NULL, 
	verdict TEXT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	job_id TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_verdicts PRIMARY KEY ("key")
);
INSERT INTO "verdicts" VALUES('6068ac2afc0ef53841c0fa539b35aadb49fcf8efe42dbd51c085171db7ea227e','{"winner":{"partitions":[{"proposal":{"kind":"partition","backend":"c","rule_name":"c.MatMul","nodes":[0],"layouts":[null,null],"key":"d2568db2de7f4d3cb12d8ba86ced6fee90adb681a4409af50fc316b9422e45e6","tensor":""},"schedule":{"block_kb":256,"rows":2,"vectors":1},"cost_us":0.04,"measured":true},{"proposal":{"kind":"partition","backend":"onnxruntime","rule_name":"onnxruntime.Relu","nodes":[1],"layouts":[null,null],"key":"ba65355fa580dd5f5aead3de0b9b62e9f4616192410af1d4ffb075a15a5a473f","tensor":""},"schedule":{},"cost_us":7.651,"measured":true}],"conversions":[],"orders":[],"in_place":false,"side_by_side":false},"timing":{"median_us":11.992999816357042,"spread_us":0.42625003970897524,"samples":210,"disturbed":false},"in_context_us":{"d2568db2de7f4d3cb12d8ba86ced6fee90adb681a4409af50fc316b9422e45e6":0.05,"ba65355fa580dd5f5aead3de0b9b62e9f4616192410af1d4ffb075a15a5a473f":9.403000149177387},"baselines":{"onnxruntime":{"median_us":10.476000170456246,"spread_us":0.27075031994172605,"samples":210,"disturbed":false}},"candidates":3,"outcomes":{"ok":3},"merged":[],"graph_id":"cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670","notes":["onnxruntime could not be the plan: a pin gives ''dense'' to c.","Passing over onnxruntime costs 1.5 us a run."]}','f0099cdaf7e66978','6da0dbd4a51143e09731e922cc1bf82f',1798226578627);
CREATE TABLE withdrawals (
	subject TEXT NOT NULL, 
	until_ms BIGINT NOT NULL, 
	CONSTRAINT pk_withdrawals PRIMARY KEY (subject)
);
INSERT INTO "withdrawals" VALUES('5148ad1a0380e8ea',1798226579718);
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
INSERT INTO "workers" VALUES('a3ae7435d56c43f79b7b1fd3b10190d2','private-2a490cd36b6541b0b9a32c77136efc00','example',5801,'f0099cdaf7e66978','cb04d52c557eb1b7','{"device":{"kind":"cpu","model":"AMD EPYC","isa":"avx512","details":{"machine":"x86_64","system":"Linux"},"index":0,"cores":2},"backends":[{"name":"c","version":"3afda357e441+18ee11c6","unavailable":null},{"name":"cublas","version":null,"unavailable":"runs only on cuda devices"},{"name":"cudnn","version":null,"unavailable":"runs only on cuda devices"},{"name":"cupy","version":null,"unavailable":"runs only on cuda devices"},{"name":"onnxruntime","version":"1.32.0","unavailable":null},{"name":"openvino","version":"2026.5.1","unavailable":null}],"cuda_unavailable":"no GPU can be used: the NVIDIA driver is missing, or too old for CUDA 13; install release 580 or later, or use --device cpu"}',NULL,1,1798226575949,1798226578934);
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
