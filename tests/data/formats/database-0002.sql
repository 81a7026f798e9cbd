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
INSERT INTO "cost_kinds" VALUES(1371671439510762913,'MatMul+Relu','float32','onnxruntime','1.32.0','faeef6afe6537ed2',1,'fp32','ok','measured');
INSERT INTO "cost_kinds" VALUES(7079107621307307559,'','','example','1','3f4b949696092741',1,'fp32','ok','reported');
INSERT INTO "cost_kinds" VALUES(8500353407455517944,'Relu','float32','onnxruntime','1.32.0','faeef6afe6537ed2',1,'fp32','ok','measured');
INSERT INTO "cost_kinds" VALUES(9014135693187927968,'MatMul','float32','c','5979f11822f6c4e7','faeef6afe6537ed2',1,'fp32','ok','measured');
CREATE TABLE cost_stamps (
	prefix TEXT NOT NULL, 
	serial BIGINT NOT NULL, 
	stamp TEXT NOT NULL, 
	CONSTRAINT pk_cost_stamps PRIMARY KEY (prefix)
);
INSERT INTO "cost_stamps" VALUES('701',6,'98c2f600adcd05f0');
INSERT INTO "cost_stamps" VALUES('6be',6,'98c2f600adcd05f0');
INSERT INTO "cost_stamps" VALUES('39d',6,'98c2f600adcd05f0');
INSERT INTO "cost_stamps" VALUES('000',6,'98c2f600adcd05f0');
INSERT INTO "cost_stamps" VALUES('111',6,'98c2f600adcd05f0');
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
	elements BIGINT NOT NULL, generator_digest TEXT DEFAULT '' NOT NULL, code_digest TEXT DEFAULT '' NOT NULL, features TEXT DEFAULT '{}' NOT NULL, 
	CONSTRAINT pk_costs PRIMARY KEY (id), 
	CONSTRAINT uq_costs_key_schedule_graph_id UNIQUE ("key", schedule, graph_id)
);
INSERT INTO "costs" VALUES(1,'701b712c509bb6629ccc4af1fd611085ba663d5219c8a22159544c737052901c','{}','','ok',12448,1523,0.0001,31,'','onnxruntime','1.32.0','MatMul+Relu','float32[2,8] -> float32[2,4]','1e6c22c8135e7af8','[[2,8],[8,4],[2,4]]',128,224,'faeef6afe6537ed2',1,'fp32','measured','bc3f0e8efd404cb4bf5312999f86aa47',1798539277241,NULL,1371671439510762913,1468332085491550212,56,'','','{}');
INSERT INTO "costs" VALUES(2,'6be01b48baa5eeaa6d9107dcfe29b98aaacd3972dda01bc8010f62413fcf824d','{}','','ok',12168,2238,0.0001,31,'timed while other work used the device','onnxruntime','1.32.0','Relu','float32[2,4] -> float32[2,4]','fc3437fd2c30a61f','[[2,4],[2,4]]',0,64,'faeef6afe6537ed2',1,'fp32','measured','bc3f0e8efd404cb4bf5312999f86aa47',1798539277408,NULL,8500353407455517944,1161946296047650816,16,'','','{}');
INSERT INTO "costs" VALUES(3,'39d3e1b7ee05f046951667dc2e7cc0cc10555efcb0bf37a14e4da335602b650c','{"block_kb":256,"rows":2,"vectors":1}','','ok',40,10,0.0001,31,'timed while other work used the device','c','5979f11822f6c4e7','MatMul','float32[2,8] -> float32[2,4]','7b5dcadce65c2fe0','[[2,8],[8,4],[2,4]]',128,224,'faeef6afe6537ed2',1,'fp32','measured','bc3f0e8efd404cb4bf5312999f86aa47',1798539277546,NULL,9014135693187927968,1468332085491550212,56,'15b79696d04ff33f','b1ee55050248d180','{}');
INSERT INTO "costs" VALUES(4,'0000000000000000000000000000000000000000000000000000000000000000','null','','ok',1500,NULL,0.0,0,'','example','1','','','','[]',0,0,'3f4b949696092741',1,'fp32','reported',NULL,1798539283177,NULL,7079107621307307559,0,0,'','','{}');
CREATE TABLE devices (
	fingerprint TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	model TEXT NOT NULL, 
	isa TEXT NOT NULL, 
	details TEXT NOT NULL, 
	CONSTRAINT pk_devices PRIMARY KEY (fingerprint)
);
INSERT INTO "devices" VALUES('faeef6afe6537ed2','cpu','AMD EPYC','avx512','{"machine":"x86_64","system":"Linux","processor":"vendor_id AuthenticAMD, cpu family 26, model 2, stepping 1","extensions":"avx512_bf16 avx512_vnni avx_vnni f16c","caches":"48K 32K 1024K 32768K"}');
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
INSERT INTO "graphs" VALUES('cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','model.onnx','0cd081baf6bed15a320b53ef58049a9b4132881d24a08d76b1b5c48bee7fb771','{}',248,1798539272598);
CREATE TABLE job_events (
	id INTEGER NOT NULL, 
	job_id TEXT NOT NULL, 
	event TEXT NOT NULL, 
	data TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_job_events PRIMARY KEY (id), 
	CONSTRAINT fk_job_events_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "job_events" VALUES(1,'bc3f0e8efd404cb4bf5312999f86aa47','state','{"state":"queued"}',1798539272773);
INSERT INTO "job_events" VALUES(2,'bc3f0e8efd404cb4bf5312999f86aa47','state','{"state":"running"}',1798539272989);
INSERT INTO "job_events" VALUES(3,'bc3f0e8efd404cb4bf5312999f86aa47','progress','{"stage":"prepare","message":"importing the model","done":null,"total":null,"best_us":null}',1798539273042);
INSERT INTO "job_events" VALUES(4,'bc3f0e8efd404cb4bf5312999f86aa47','progress','{"stage":"prepare","message":"importing the model and running the reference","done":null,"total":null,"best_us":null}',1798539274831);
INSERT INTO "job_events" VALUES(5,'bc3f0e8efd404cb4bf5312999f86aa47','progress','{"stage":"prepare","message":"enumerating candidates for 2 nodes","done":null,"total":null,"best_us":null}',1798539275042);
INSERT INTO "job_events" VALUES(6,'bc3f0e8efd404cb4bf5312999f86aa47','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":1,"total":3,"best_us":null}',1798539277301);
INSERT INTO "job_events" VALUES(7,'bc3f0e8efd404cb4bf5312999f86aa47','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":2,"total":3,"best_us":null}',1798539277435);
INSERT INTO "job_events" VALUES(8,'bc3f0e8efd404cb4bf5312999f86aa47','progress','{"stage":"measure","message":"measuring baselines and fused kernels","done":3,"total":3,"best_us":null}',1798539277564);
INSERT INTO "job_events" VALUES(9,'bc3f0e8efd404cb4bf5312999f86aa47','progress','{"stage":"search","message":"searching for the cheapest partitions and layouts","done":null,"total":null,"best_us":null}',1798539277642);
INSERT INTO "job_events" VALUES(10,'bc3f0e8efd404cb4bf5312999f86aa47','progress','{"stage":"race","message":"checking onnxruntime on the whole model","done":null,"total":null,"best_us":12.207999999999998}',1798539277875);
INSERT INTO "job_events" VALUES(11,'bc3f0e8efd404cb4bf5312999f86aa47','progress','{"stage":"race","message":"checking and profiling whole plans","done":null,"total":null,"best_us":12.207999999999998}',1798539278493);
INSERT INTO "job_events" VALUES(12,'bc3f0e8efd404cb4bf5312999f86aa47','progress','{"stage":"race","message":"racing the plan against the baselines","done":null,"total":null,"best_us":12.207999999999998}',1798539279034);
INSERT INTO "job_events" VALUES(13,'bc3f0e8efd404cb4bf5312999f86aa47','state','{"state":"succeeded"}',1798539280541);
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
	finished_ms BIGINT, graph_name TEXT DEFAULT '' NOT NULL, 
	CONSTRAINT pk_jobs PRIMARY KEY (number), 
	CONSTRAINT fk_jobs_graph_id FOREIGN KEY(graph_id) REFERENCES graphs (id), 
	CONSTRAINT uq_jobs_id UNIQUE (id), 
	CONSTRAINT uq_jobs_idempotency_key UNIQUE (idempotency_key)
);
INSERT INTO "jobs" VALUES(1,'bc3f0e8efd404cb4bf5312999f86aa47','0cdfa1919309412c972dd8a9cd0928d1','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','{"dims":{},"inputs":null,"device":null,"device_model":null,"threads":1,"precision":null,"tolerance":null,"budget":null,"backends":["c","onnxruntime"],"specs":[],"pins":{"dense":"c","act":"onnxruntime"},"excludes":{},"fresh":false,"layouts":{},"mesh":null,"placements":{},"memory_limit":null,"links":{}}','succeeded','private-50735ba2206b4e66af8652c845874d33','{"backends":["c","onnxruntime","c","onnxruntime"],"model":null}','cpu','AMD EPYC','faeef6afe6537ed2','9663245cc71a4d76',NULL,NULL,1612789735,4550733926,'{"stage":"race","message":"racing the plan against the baselines","done":null,"total":null,"best_us":12.207999999999998}','{"latency_us":20.701000039480277,"spread_us":1.0219998785032658,"predicted_us":117.02499994506698,"predicted_source":"measured","sharding":null,"baselines":{"onnxruntime":8.253000032709679},"baseline_spreads_us":{"onnxruntime":0.4954999894835055},"max_error":0.0,"tolerance":0.0001,"candidates":3,"measured":3,"cached":0,"unmeasured":0,"outcomes":{"ok":3},"partitions":[{"backend":"c","rule_name":"c.MatMul","nodes":["dense"],"cost_us":1.112,"alone_us":0.04,"cost_key":"39d3e1b7ee05f046951667dc2e7cc0cc10555efcb0bf37a14e4da335602b650c","cost_source":"measured","schedule":{"block_kb":256,"rows":2,"vectors":1}},{"backend":"onnxruntime","rule_name":"onnxruntime.Relu","nodes":["act"],"cost_us":115.91299994506699,"alone_us":12.168,"cost_key":"6be01b48baa5eeaa6d9107dcfe29b98aaacd3972dda01bc8010f62413fcf824d","cost_source":"measured","schedule":{}}],"conversions":[],"layouts":{},"device":{"kind":"cpu","model":"AMD EPYC","isa":"avx512","details":{"machine":"x86_64","system":"Linux","processor":"vendor_id AuthenticAMD, cpu family 26, model 2, stepping 1","extensions":"avx512_bf16 avx512_vnni avx_vnni f16c","caches":"48K 32K 1024K 32768K"},"index":0,"cores":2},"backend_versions":{"c":"5979f11822f6c4e7","onnxruntime":"1.32.0"},"threads":1,"precision":"fp32","dims":{},"sizes":[],"raced":true,"budget_exhausted":false,"notes":["onnxruntime could not be the plan: a pin gives ''dense'' to c.","Passing over onnxruntime costs 12.4 us a run.","Other work disturbed the race and the timing of 2 of the plan''s 2 kernels; with the device idle, --fresh may find a faster plan."]}',20701,3.98676393264568107444e-01,3,0,'{"spread_us":1.0219998785032658,"device":{"kind":"cpu","model":"AMD EPYC","isa":"avx512","details":{"machine":"x86_64","system":"Linux","processor":"vendor_id AuthenticAMD, cpu family 26, model 2, stepping 1","extensions":"avx512_bf16 avx512_vnni avx_vnni f16c","caches":"48K 32K 1024K 32768K"},"index":0,"cores":2},"backend_versions":{"c":"5979f11822f6c4e7","onnxruntime":"1.32.0"},"threads":1,"precision":"fp32","dims":{},"sizes":[],"raced":true}','7b7b1af0545fecef51cbf643af85df2da789fde02b3cd64a9f5ff34749a19676','5bce5fbfbedf08b88e8bfd7f44a798322b9b405c416745999ebe20d9b0a8e11a',NULL,0,1798539272761,1798539272988,1798539280528,'model.onnx');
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
INSERT INTO "layouts" VALUES(1,'bc3f0e8efd404cb4bf5312999f86aa47','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','faeef6afe6537ed2','x','[2,8]','[0,1]','row_major',NULL,NULL);
INSERT INTO "layouts" VALUES(2,'bc3f0e8efd404cb4bf5312999f86aa47','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','faeef6afe6537ed2','h','[2,4]','[0,1]','row_major',NULL,NULL);
INSERT INTO "layouts" VALUES(3,'bc3f0e8efd404cb4bf5312999f86aa47','cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670','faeef6afe6537ed2','y','[2,4]','[0,1]','row_major',NULL,NULL);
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
INSERT INTO "specs" VALUES(1,'example',1,'{"name":"example","rule":{"rule":"pattern","name":"","pattern":"Relu(_)","where":[]},"external":false}',1798539283130);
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
INSERT INTO "tasks" VALUES(1,'bc3f0e8efd404cb4bf5312999f86aa47','prepare',NULL,'done',1,0,0,'4c89a5ad2ea64e4a93cfb66a62e0a87b',NULL,1798539272775,1798539292969);
INSERT INTO "tasks" VALUES(2,'bc3f0e8efd404cb4bf5312999f86aa47','measure',NULL,'done',1,0,0,'4c89a5ad2ea64e4a93cfb66a62e0a87b',NULL,1798539275652,1798539295834);
INSERT INTO "tasks" VALUES(3,'bc3f0e8efd404cb4bf5312999f86aa47','search',NULL,'done',1,0,0,'4c89a5ad2ea64e4a93cfb66a62e0a87b',NULL,1798539277596,1798539297631);
INSERT INTO "tasks" VALUES(4,'bc3f0e8efd404cb4bf5312999f86aa47','race',NULL,'done',1,0,0,'4c89a5ad2ea64e4a93cfb66a62e0a87b',NULL,1798539277759,1798539297799);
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
INSERT INTO "tokens" VALUES('41ebccbac5b7','f8800d0739fa5a895226f8d1438fb419c7675773d91edc56f50824e5f00dd912','read','example',60000,1798539283157);
CREATE TABLE verdicts (
	"key" TEXT NOT NULL, 
	verdict TEXT NOT NULL, 
	device_fingerprint TEXT NOT NULL, 
	job_id TEXT NOT NULL, 
	created_ms BIGINT NOT NULL, 
	CONSTRAINT pk_verdicts PRIMARY KEY ("key")
);
INSERT INTO "verdicts" VALUES('186ab3b121050eefc207b0d07c247e77e3f1173c94b72562761396b06b5e59c9','{"winner":{"partitions":[{"implementation":{"kind":"partition","backend":"c","rule_name":"c.MatMul","nodes":[0],"layouts":[null,null],"key":"39d3e1b7ee05f046951667dc2e7cc0cc10555efcb0bf37a14e4da335602b650c","tensor":""},"schedule":{"block_kb":256,"rows":2,"vectors":1},"cost_us":0.04,"measured":true},{"implementation":{"kind":"partition","backend":"onnxruntime","rule_name":"onnxruntime.Relu","nodes":[1],"layouts":[null,null],"key":"6be01b48baa5eeaa6d9107dcfe29b98aaacd3972dda01bc8010f62413fcf824d","tensor":""},"schedule":{},"cost_us":12.168,"measured":true}],"conversions":[],"orders":[],"in_place":false,"side_by_side":false},"timing":{"median_us":20.701000039480277,"spread_us":1.0219998785032658,"samples":2181,"disturbed":true},"in_plan_us":{"39d3e1b7ee05f046951667dc2e7cc0cc10555efcb0bf37a14e4da335602b650c":1.112,"6be01b48baa5eeaa6d9107dcfe29b98aaacd3972dda01bc8010f62413fcf824d":115.91299994506699},"baselines":{"onnxruntime":{"median_us":8.253000032709679,"spread_us":0.4954999894835055,"samples":5867,"disturbed":true}},"candidates":3,"outcomes":{"ok":3},"merged":[],"graph_id":"cb8d0c21d84a33a57693fb11bc3038af0c6f74698461af2393e446624abce670","notes":["onnxruntime could not be the plan: a pin gives ''dense'' to c.","Passing over onnxruntime costs 12.4 us a run.","Other work disturbed the race and the timing of 2 of the plan''s 2 kernels; with the device idle, --fresh may find a faster plan."]}','faeef6afe6537ed2','bc3f0e8efd404cb4bf5312999f86aa47',1798539280525);
CREATE TABLE withdrawals (
	subject TEXT NOT NULL, 
	until_ms BIGINT NOT NULL, 
	CONSTRAINT pk_withdrawals PRIMARY KEY (subject)
);
INSERT INTO "withdrawals" VALUES('5148ad1a0380e8ea',1798539283243);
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
INSERT INTO "workers" VALUES('4c89a5ad2ea64e4a93cfb66a62e0a87b','private-50735ba2206b4e66af8652c845874d33','example',27082,'faeef6afe6537ed2','9663245cc71a4d76','{"device":{"kind":"cpu","model":"AMD EPYC","isa":"avx512","details":{"machine":"x86_64","system":"Linux","processor":"vendor_id AuthenticAMD, cpu family 26, model 2, stepping 1","extensions":"avx512_bf16 avx512_vnni avx_vnni f16c","caches":"48K 32K 1024K 32768K"},"index":0,"cores":2},"backends":[{"name":"c","version":"5979f11822f6c4e7","unavailable":null},{"name":"cublas","version":null,"unavailable":"runs only on cuda devices"},{"name":"cudnn","version":null,"unavailable":"runs only on cuda devices"},{"name":"cupy","version":null,"unavailable":"runs only on cuda devices"},{"name":"onnxruntime","version":"1.32.0","unavailable":null},{"name":"openvino","version":"2026.5.1","unavailable":null}],"cuda_unavailable":"no GPU can be used: the NVIDIA driver is missing, or too old for CUDA 13; install release 580 or later, or use --device cpu"}',NULL,1,1798539270761,1798539281009);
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
CREATE INDEX ix_jobs_graph_name ON jobs (graph_name);
COMMIT;
